package cloud

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// smallestPart is S3's least size for all parts but the last.
const smallestPart = 5 << 20

func s3Operation(r *http.Request) string {
	query := r.URL.Query()
	_, key, _ := strings.Cut(r.URL.Path[1:], "/")
	names := map[string]string{"GET": "GetObject", "HEAD": "HeadObject", "PUT": "PutObject", "DELETE": "DeleteObject"}
	switch {
	case key == "":
		names = map[string]string{"GET": "ListObjectsV2", "PUT": "CreateBucket", "POST": "DeleteObjects"}
	case query.Has("uploads"):
		names = map[string]string{"POST": "CreateMultipartUpload"}
	case query.Has("uploadId"):
		names = map[string]string{"PUT": "UploadPart", "POST": "CompleteMultipartUpload", "DELETE": "AbortMultipartUpload"}
	}
	return "s3:" + names[r.Method]
}

func replyXML(w http.ResponseWriter, status int, root string, body any) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).EncodeElement(body, xml.StartElement{Name: xml.Name{Local: root}})
}

// s3 is S3 in memory, with path-style addresses.
type s3 struct {
	mu      sync.Mutex
	buckets map[string]map[string]storedObject
	uploads map[string]map[int][]byte
	// optionalMD5 admits uploads without Content-MD5, which frazil's all have.
	optionalMD5 bool
}

type storedObject struct {
	data     []byte
	modified time.Time
}

func newS3() *s3 {
	return &s3{buckets: map[string]map[string]storedObject{}, uploads: map[string]map[int][]byte{}}
}

func (s *s3) createBucket(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets[name] = map[string]storedObject{}
}

func (s *s3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, key, _ := strings.Cut(r.URL.Path[1:], "/")
	operation, query, body := s3Operation(r), r.URL.Query(), peek(r)
	if operation == "s3:CreateBucket" {
		s.createBucket(name)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	bucket, id, sum := s.buckets[name], query.Get("uploadId"), md5.Sum(body)
	stored, exists := bucket[key]
	digest := r.Header.Get("Content-Md5")
	fail := func(status int, code string) { refuse(w, operation, status, code, code) }
	switch {
	case bucket == nil:
		fail(http.StatusNotFound, "NoSuchBucket")
	case id != "" && s.uploads[id] == nil:
		fail(http.StatusNotFound, "NoSuchUpload")
	case r.Method == http.MethodPut && digest != base64.StdEncoding.EncodeToString(sum[:]) && (digest != "" || !s.optionalMD5):
		fail(http.StatusBadRequest, "BadDigest")
	case operation == "s3:ListObjectsV2":
		list(w, bucket, query.Get("prefix"), query.Get("delimiter"), query.Get("continuation-token"))
	case operation == "s3:PutObject":
		bucket[key] = storedObject{body, time.Now()}
	case operation == "s3:DeleteObject":
		delete(bucket, key)
		w.WriteHeader(http.StatusNoContent)
	case operation == "s3:DeleteObjects":
		var named struct{ Object []struct{ Key string } }
		_ = xml.Unmarshal(body, &named)
		for _, object := range named.Object {
			delete(bucket, object.Key)
		}
		replyXML(w, http.StatusOK, "DeleteResult", struct{}{})
	case operation == "s3:CreateMultipartUpload":
		id = rand.Text()
		s.uploads[id] = map[int][]byte{}
		replyXML(w, http.StatusOK, "InitiateMultipartUploadResult", struct{ UploadId string }{id})
	case operation == "s3:UploadPart":
		number, _ := strconv.Atoi(query.Get("partNumber"))
		s.uploads[id][number] = body
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum))
	case operation == "s3:CompleteMultipartUpload":
		data, ok := assemble(s.uploads[id], body)
		if !ok {
			fail(http.StatusBadRequest, "InvalidPart")
			return
		}
		bucket[key] = storedObject{data, time.Now()}
		delete(s.uploads, id)
		replyXML(w, http.StatusOK, "CompleteMultipartUploadResult", struct{ Key string }{key})
	case operation == "s3:AbortMultipartUpload":
		delete(s.uploads, id)
		w.WriteHeader(http.StatusNoContent)
	case !exists:
		fail(http.StatusNotFound, "NoSuchKey")
	case beginsAfter(r.Header.Get("Range"), len(stored.data)):
		fail(http.StatusRequestedRangeNotSatisfiable, "InvalidRange")
	default:
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", stored.modified, bytes.NewReader(stored.data))
	}
}

func beginsAfter(span string, size int) bool {
	var first int
	_, err := fmt.Sscanf(span, "bytes=%d-", &first)
	return err == nil && first >= size
}

func assemble(parts map[int][]byte, request []byte) (data []byte, ok bool) {
	var named struct {
		Part []struct {
			PartNumber int
			ETag       string
		}
	}
	if xml.Unmarshal(request, &named) != nil {
		return nil, false
	}
	for i, part := range named.Part {
		content := parts[part.PartNumber]
		if part.ETag != fmt.Sprintf(`"%x"`, md5.Sum(content)) || i < len(named.Part)-1 && len(content) < smallestPart {
			return nil, false
		}
		data = append(data, content...)
	}
	return data, true
}

// objectsPerPage is S3's. Tests that count requests depend on it.
const objectsPerPage = 1000

func list(w http.ResponseWriter, bucket map[string]storedObject, prefix, delimiter, after string) {
	type entry struct {
		Key          string
		Size         int
		LastModified time.Time
	}
	var answer struct {
		Contents              []entry
		CommonPrefixes        []struct{ Prefix string }
		IsTruncated           bool
		NextContinuationToken *string
	}
	names, folders, next := listObjects(bucket, objectsPerPage, prefix, delimiter, after)
	answer.NextContinuationToken, answer.IsTruncated = next, next != nil
	for _, name := range folders {
		answer.CommonPrefixes = append(answer.CommonPrefixes, struct{ Prefix string }{name})
	}
	for _, name := range names {
		answer.Contents = append(answer.Contents, entry{name, len(bucket[name].data), bucket[name].modified.UTC().Truncate(time.Millisecond)})
	}
	replyXML(w, http.StatusOK, "ListBucketResult", answer)
}

// listObjects returns one page of a listing, and the token of the next if there is one.
func listObjects(bucket map[string]storedObject, size int, prefix, delimiter, after string) (names, folders []string, next *string) {
	var keys []string
	isFolder := map[string]bool{}
	for key := range bucket {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			if folder, _, below := strings.Cut(rest, delimiter); below && delimiter != "" {
				key = prefix + folder + delimiter
				isFolder[key] = true
			}
			keys = append(keys, key)
		}
	}
	keys, next = pageOf(size, keys, after)
	for _, key := range keys {
		if isFolder[key] {
			folders = append(folders, key)
		} else {
			names = append(names, key)
		}
	}
	return names, folders, next
}
