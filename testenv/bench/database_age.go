package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"frazil/testenv/cloud"
)

// maxSnapshots is frazil's default.
const maxSnapshots = 500

var nextOffset = regexp.MustCompile(`"next":\{"0":\d+\}`)

func (b *databaseBench) ageAll(aws *cloud.Meter) error {
	for table := 0; b.aged && table < b.tables; table++ {
		if err := b.age(aws, table); err != nil {
			return err
		}
	}
	return nil
}

// age gives a table the history that it would have after a day, which no run is long enough to make. The older
// snapshots are copies of its first, each with a manifest list of its own. Expiry waits until a tenth of them can
// go, so tables get up to a ninth more than they keep.
func (b *databaseBench) age(aws *cloud.Meter, table int) error {
	location := aws.MetadataLocation(b.database.Tables[table].Table())
	stored, err := aws.Read(location)
	if err != nil {
		return err
	}
	var text io.Reader = bytes.NewReader(stored)
	compressed := strings.HasSuffix(location, ".gz.metadata.json")
	if compressed {
		if text, err = gzip.NewReader(text); err != nil {
			return err
		}
	}
	var metadata map[string]any
	decoder := json.NewDecoder(text)
	decoder.UseNumber()
	if err := decoder.Decode(&metadata); err != nil {
		return err
	}
	snapshots, log := metadata["snapshots"].([]any), metadata["snapshot-log"].([]any)
	first := snapshots[0].(map[string]any)
	list, err := aws.Read(first["manifest-list"].(string))
	if err != nil {
		return err
	}
	at, err := first["timestamp-ms"].(json.Number).Int64()
	if err != nil {
		return err
	}

	random := rand.New(rand.NewPCG(uint64(table), 0))
	excess := 1 + random.Float64()/9
	chanceOfChange := 1 - math.Exp(-float64(b.eventsIn(commitInterval))*b.database.Share(table))
	child, model, summary := first, maps.Clone(first), maps.Clone(first["summary"].(map[string]any))
	// A sink that starts looks back to where its offsets last moved.
	if offsets, isFrazils := summary["frazil.offsets"].(string); isFrazils {
		summary["frazil.offsets"] = nextOffset.ReplaceAllString(offsets, `"next":{"0":1}`)
	}
	model["summary"] = summary
	for ago := time.Duration(0); float64(ago) < excess*float64(keepSnapshots); ago += commitInterval {
		if random.Float64() > chanceOfChange || float64(len(snapshots)) > excess*maxSnapshots {
			continue
		}
		older, id, when := maps.Clone(model), random.Int64(), at-ago.Milliseconds()
		older["snapshot-id"], older["timestamp-ms"], older["sequence-number"] = id, when, 0
		older["manifest-list"] = fmt.Sprintf("%s/metadata/snap-%d-0-%036x.avro", metadata["location"], id, id)
		aws.Write(older["manifest-list"].(string), list)
		child["parent-snapshot-id"], child = id, older
		snapshots = slices.Insert(snapshots, 0, any(older))
		log = slices.Insert(log, 0, any(map[string]any{"snapshot-id": id, "timestamp-ms": when}))
	}
	metadata["snapshots"], metadata["snapshot-log"] = snapshots, log
	metadata["metadata-log"] = fillMetadataLog(aws, metadata, at)

	var file bytes.Buffer
	if compressed {
		writer := gzip.NewWriter(&file)
		err = errors.Join(json.NewEncoder(writer).Encode(metadata), writer.Close())
	} else {
		err = json.NewEncoder(&file).Encode(metadata)
	}
	aws.Write(location, file.Bytes())
	return err
}

// fillMetadataLog returns the log with as many earlier files as the table keeps, so that each commit pushes one out.
func fillMetadataLog(aws *cloud.Meter, metadata map[string]any, before int64) []any {
	log, _ := metadata["metadata-log"].([]any)
	properties, _ := metadata["properties"].(map[string]any)
	kept, _ := strconv.Atoi(fmt.Sprint(properties["write.metadata.previous-versions-max"]))
	for len(log) < kept {
		file := fmt.Sprintf("%s/metadata/00000-%s.metadata.json", metadata["location"], uuid.New())
		aws.Write(file, nil)
		log = slices.Insert(log, 0, any(map[string]any{"metadata-file": file, "timestamp-ms": before - time.Hour.Milliseconds()}))
	}
	return log
}
