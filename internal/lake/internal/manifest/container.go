// Package manifest writes Iceberg's manifests and manifest lists, of formats 2 and 3.
//
// iceberg-go's writers parse an Avro schema and allocate a compressor for every file, which is most of the work of
// a small commit. The schemas and the encoding of a data file are still the library's.
package manifest

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"frazil/internal/lake/internal/deflate"

	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"
)

// fileSchema is the Avro schema of a kind of file. Only its text has the field ids.
type fileSchema struct {
	parsed *avro.Schema
	text   string
}

// schemas has an entry for each format's lists, and one for each of its partition types.
var schemas sync.Map

// schemaOf returns the schema that one of the library's writers puts into its header.
func schemaOf(key string, writeHeader func(io.Writer) error) (*fileSchema, error) {
	if known, ok := schemas.Load(key); ok {
		return known.(*fileSchema), nil
	}
	var empty bytes.Buffer
	if err := writeHeader(&empty); err != nil {
		return nil, err
	}
	reader, err := ocf.NewReader(&empty)
	if err != nil {
		return nil, err
	}
	schema := &fileSchema{reader.Schema(), string(reader.Metadata()["avro.schema"])}
	schemas.Store(key, schema)
	return schema, reader.Close()
}

// encode returns an Avro file with the records that fill writes.
func (s *fileSchema) encode(header map[string][]byte, fill func(*ocf.Writer) error) ([]byte, error) {
	var file bytes.Buffer
	writer, err := ocf.NewWriter(&file, s.parsed,
		ocf.WithSchema(s.text), ocf.WithMetadata(header), ocf.WithCodec(deflateCodec{ocf.DeflateCodec(0)}))
	if err != nil {
		return nil, err
	}
	err = errors.Join(fill(writer), writer.Close())
	return file.Bytes(), err
}

// deflateCodec is Avro's, with compressors that are used again.
type deflateCodec struct{ ocf.Codec }

func (deflateCodec) Compress(block []byte) ([]byte, error) { return deflate.Compress(block), nil }
