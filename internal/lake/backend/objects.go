package backend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
	"sync"

	"frazil/internal/retry"
	"frazil/internal/storage"
)

// partSize is S3's smallest part, and allows objects of 48 GiB in its 10,000. An upload holds
// three parts at most.
const partSize = 5 << 20

// object is a path taken apart. Its key is literal: each service escapes it once, in its own way.
type object struct{ path, bucket, key string }

func splitPath(path string) object {
	_, rest, _ := strings.Cut(path, "://")
	bucket, key, _ := strings.Cut(rest, "/")
	return object{path, bucket, key}
}

func (o object) fail(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", o.path, err)
}

// byteRange is a part of an object. The zero value is all of it.
type byteRange struct{ offset, size int64 }

func (r byteRange) header() string {
	if r.size == 0 {
		return ""
	}
	return fmt.Sprintf("bytes=%d-%d", r.offset, r.offset+r.size-1)
}

// download is the answer to a read.
type download struct {
	body    io.ReadCloser
	length  int64 // or -1 if the service does not say
	partial bool  // the service has heeded the range
}

// listing is one page of a folder.
type listing struct {
	objects []storage.Object // with keys for paths
	folders []string         // keys that end in a slash
	next    string           // empty after the last page
}

// objectService is what differs between S3, GCS and Azure. Each call is retried when it is
// throttled. A missing object is fs.ErrNotExist, and a range beyond its end io.ErrUnexpectedEOF.
type objectService interface {
	get(ctx context.Context, o object, span byteRange) (download, error)
	// put stores the object only if content ends with io.EOF.
	put(ctx context.Context, o object, content io.Reader) error
	stat(ctx context.Context, o object) (storage.Object, error)
	delete(ctx context.Context, o object) error
	list(ctx context.Context, folder object, recursive bool, token string) (listing, error)
}

// objectStore is the Store of an objectService.
type objectStore struct{ service objectService }

// get asks again when an answer breaks off, which the services' retries do not cover.
func (s objectStore) get(ctx context.Context, o object, span byteRange, read func(download) error) error {
	for attempt := 1; ; attempt++ {
		answer, err := s.service.get(ctx, o, span)
		if err != nil {
			return err
		}
		switch {
		case span.offset > 0 && !answer.partial:
			answer.body.Close()
			return errors.New("the store ignores the range of a read")
		case answer.length >= 0 && answer.length < span.size:
			answer.body.Close()
			return io.ErrUnexpectedEOF
		}
		err = read(answer)
		answer.body.Close()
		if err == nil {
			return nil
		}
		if attempt == attempts || retry.Sleep(ctx, backoff.Delay(attempt)) != nil {
			// Not wrapped: a broken connection must not pass for an object that is too short.
			return cmp.Or(context.Cause(ctx), errors.New("the answer broke off: "+err.Error()))
		}
	}
}

func (s objectStore) Read(ctx context.Context, path string) ([]byte, error) {
	o := splitPath(path)
	var data bytes.Buffer
	err := s.get(ctx, o, byteRange{}, func(answer download) error {
		data.Reset()
		data.Grow(int(max(0, answer.length)) + bytes.MinRead)
		_, err := data.ReadFrom(answer.body)
		return err
	})
	if err != nil {
		return nil, o.fail(err)
	}
	return data.Bytes(), nil
}

func (s objectStore) ReadAt(ctx context.Context, path string, p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	o := splitPath(path)
	return o.fail(s.get(ctx, o, byteRange{offset, int64(len(p))}, func(answer download) error {
		_, err := io.ReadFull(answer.body, p)
		return err
	}))
}

func (s objectStore) Stat(ctx context.Context, path string) (storage.Object, error) {
	o := splitPath(path)
	found, err := s.service.stat(ctx, o)
	found.Path = path
	return found, o.fail(err)
}

func (s objectStore) Delete(ctx context.Context, path string) error {
	o := splitPath(path)
	if err := s.service.delete(ctx, o); !errors.Is(err, fs.ErrNotExist) {
		return o.fail(err)
	}
	return nil
}

func (s objectStore) List(ctx context.Context, folder string, recursive bool) iter.Seq2[storage.Object, error] {
	o := splitPath(strings.TrimSuffix(folder, "/") + "/")
	root := strings.TrimSuffix(o.path, o.key)
	return func(yield func(storage.Object, error) bool) {
		for token := ""; ; {
			page, err := s.service.list(ctx, o, recursive, token)
			if err != nil {
				yield(storage.Object{}, o.fail(err))
				return
			}
			for _, key := range page.folders {
				if !yield(storage.Object{Path: root + strings.TrimSuffix(key, "/"), IsFolder: true}, nil) {
					return
				}
			}
			for _, found := range page.objects {
				if strings.HasSuffix(found.Path, "/") {
					continue // Consoles and Hadoop mark folders with empty objects.
				}
				found.Path = root + found.Path
				if !yield(found, nil) {
					return
				}
			}
			token = page.next
			if token == "" {
				return
			}
		}
	}
}

func (s objectStore) Create(ctx context.Context, path string) (storage.Upload, error) {
	return &upload{ctx: ctx, store: s, object: splitPath(path)}, nil
}

// smallObject is the size up to which an object is kept until it is whole, and then sent from memory.
const smallObject = 2 << 20

// upload is an object that is being written.
type upload struct {
	ctx    context.Context
	store  objectStore
	object object
	small  []byte
	large  *pipedUpload
	// ended is the result of a small object's Commit or Abort.
	ended func() error
}

func (u *upload) Write(p []byte) (int, error) {
	switch {
	case u.ended != nil:
		return 0, fs.ErrClosed
	case u.large == nil && len(u.small)+len(p) <= smallObject:
		u.small = append(u.small, p...)
		return len(p), context.Cause(u.ctx)
	case u.large == nil:
		u.large, u.small = u.store.startUpload(u.ctx, u.object, u.small), nil
	}
	return u.large.Write(p)
}

func (u *upload) Commit() error {
	if u.large != nil {
		return u.large.Commit()
	}
	if u.ended == nil {
		u.ended = sync.OnceValue(func() error {
			return u.object.fail(u.store.service.put(u.ctx, u.object, bytes.NewReader(u.small)))
		})
	}
	return u.ended()
}

func (u *upload) Abort() {
	if u.large != nil {
		u.large.Abort()
	} else if u.ended == nil {
		u.ended = func() error { return fs.ErrClosed }
	}
}

// startUpload begins to send an object of which the beginning is known.
func (s objectStore) startUpload(ctx context.Context, o object, beginning []byte) *pipedUpload {
	reader, writer := io.Pipe()
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(context.Cause(ctx)) })
	done := make(chan error, 1)
	go func() {
		defer stop()
		err := o.fail(s.service.put(ctx, o, io.MultiReader(bytes.NewReader(beginning), reader)))
		reader.CloseWithError(cmp.Or(err, fs.ErrClosed))
		done <- err
	}()
	return &pipedUpload{pipe: writer, wait: sync.OnceValue(func() error { return <-done })}
}

// pipedUpload feeds a put that runs beside the writer.
type pipedUpload struct {
	pipe *io.PipeWriter
	wait func() error
}

func (u pipedUpload) Write(p []byte) (int, error) {
	n, err := u.pipe.Write(p)
	if err != nil {
		err = cmp.Or(u.wait(), err)
	}
	return n, err
}

func (u pipedUpload) Commit() error {
	u.pipe.Close()
	return u.wait()
}

func (u pipedUpload) Abort() {
	u.pipe.CloseWithError(fs.ErrClosed)
	_ = u.wait() // the error just given, or one that Write or Commit has returned
}
