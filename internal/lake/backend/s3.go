package backend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"frazil/internal/storage"
)

// s3Service is S3, or a store that speaks its protocol. One serves all buckets.
type s3Service struct {
	client *s3.Client
	// template has the settings of new objects.
	template transfermanager.UploadObjectInput
}

var encryptions = map[string]types.ServerSideEncryption{
	"": "", "none": "", "s3": types.ServerSideEncryptionAes256,
	"kms": types.ServerSideEncryptionAwsKms, "dsse-kms": types.ServerSideEncryptionAwsKmsDsse,
}

func newS3(id *identity, p properties, vended *vendedProperties) (objectService, error) {
	cfg, err := id.aws()
	if err != nil {
		return nil, err
	}
	if vended.has("s3.access-key-id") {
		cfg.Credentials = aws.CredentialsProviderFunc(vended.awsCredentials)
	}
	encryption, ok := encryptions[strings.ToLower(p["s3.sse.type"])]
	if !ok {
		return nil, badSetting("catalog property s3.sse.type: %q is not none, s3, kms or dsse-kms", p["s3.sse.type"])
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.BaseEndpoint = cmp.Or(optional(p["s3.endpoint"]), o.BaseEndpoint)
		o.Region = cmp.Or(p.region("s3"), o.Region)
		if o.BaseEndpoint != nil {
			o.Region = cmp.Or(o.Region, "us-east-1")
		}
		byDefault := o.BaseEndpoint != nil && !p.flag("s3.force-virtual-addressing", false)
		o.UsePathStyle = p.flag("s3.path-style-access", byDefault)
		// Table buckets refuse `Expect: 100-continue`, and many compatible stores the SDK's trailing
		// checksums. Uploads carry Content-MD5 instead.
		o.ContinueHeaderThresholdBytes = -1
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if client.Options().Region == "" {
		return nil, errNoRegion
	}
	return &s3Service{client: client, template: transfermanager.UploadObjectInput{
		ServerSideEncryption: encryption,
		SSEKMSKeyID:          optional(p["s3.sse.key"]),
		StorageClass:         types.StorageClass(p["s3.write.storage-class"]),
		ACL:                  types.ObjectCannedACL(p["s3.acl"]),
	}}, nil
}

// inTableBucket reports whether S3 Tables owns the bucket, which allows no listing or deleting.
func (o object) inTableBucket() bool { return strings.HasSuffix(o.bucket, "--table-s3") }

func explainS3(o object, err error) error {
	switch {
	case hasCode(err, "NoSuchKey", "NotFound"):
		return fs.ErrNotExist
	case hasCode(err, "InvalidRange"):
		return io.ErrUnexpectedEOF
	}
	return explainAWS(err, func(operation string) string {
		reads := operation == "GetObject" || operation == "HeadObject"
		switch {
		case strings.Contains(err.Error(), "kms:"):
			return "kms:Decrypt and kms:GenerateDataKey on the bucket's key"
		case o.inTableBucket() && reads:
			return "s3tables:GetTableData"
		case o.inTableBucket():
			return "s3tables:PutTableData"
		case reads:
			return "s3:GetObject, and s3:ListBucket to tell a missing object from a forbidden one"
		case operation == "ListObjectsV2":
			return "s3:ListBucket"
		case operation == "DeleteObject":
			return "s3:DeleteObject"
		}
		return "s3:PutObject"
	})
}

func (s *s3Service) get(ctx context.Context, o object, span byteRange) (download, error) {
	answer, err := s.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: &o.bucket, Key: &o.key, Range: optional(span.header()),
	})
	if err != nil {
		return download{}, explainS3(o, err)
	}
	length := cmp.Or(answer.ContentLength, new(int64(-1)))
	return download{body: answer.Body, length: *length, partial: answer.ContentRange != nil}, nil
}

func (s *s3Service) put(ctx context.Context, o object, content io.Reader) error {
	var client transfermanager.S3APIClient = withMD5{s.client}
	if strings.HasSuffix(o.bucket, "--x-s3") {
		client = s.client // Directory buckets take no MD5.
	}
	input := s.template
	if whole, inMemory := content.(*bytes.Reader); inMemory { // the transfer manager would copy it twice more
		_, err := client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &o.bucket, Key: &o.key, Body: whole, ContentType: new("application/octet-stream"),
			ServerSideEncryption: s3types.ServerSideEncryption(input.ServerSideEncryption),
			SSEKMSKeyId:          input.SSEKMSKeyID,
			StorageClass:         s3types.StorageClass(input.StorageClass),
			ACL:                  s3types.ObjectCannedACL(input.ACL),
		})
		return explainS3(o, err)
	}
	var size byteCounter
	input.Bucket, input.Key, input.Body = &o.bucket, &o.key, io.TeeReader(content, &size)
	_, err := transfermanager.New(client, func(o *transfermanager.Options) {
		o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = partSize, partSize, 1
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.FailTimeout = cleanupTimeout // Parts that are left behind cost money.
	}).UploadObject(ctx, &input)
	if err != nil && strings.Contains(err.Error(), "NoSuchUpload") {
		// The SDK may have resent a completion that had succeeded. The manager keeps only its text.
		if stored, missing := s.stat(ctx, o); missing == nil && stored.Size == int64(size) {
			return nil
		}
	}
	return explainS3(o, err)
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}

// withMD5 is a client whose uploads carry Content-MD5, which the transfer manager does not offer.
type withMD5 struct{ *s3.Client }

var addMD5 = s3.WithAPIOptions(smithyhttp.AddContentChecksumMiddleware)

func (c withMD5) PutObject(
	ctx context.Context, in *s3.PutObjectInput, options ...func(*s3.Options),
) (*s3.PutObjectOutput, error) {
	return c.Client.PutObject(ctx, in, append(slices.Clip(options), addMD5)...)
}

func (c withMD5) UploadPart(
	ctx context.Context, in *s3.UploadPartInput, options ...func(*s3.Options),
) (*s3.UploadPartOutput, error) {
	return c.Client.UploadPart(ctx, in, append(slices.Clip(options), addMD5)...)
}

func (s *s3Service) stat(ctx context.Context, o object) (storage.Object, error) {
	head, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &o.bucket, Key: &o.key})
	if err != nil {
		return storage.Object{}, explainS3(o, err)
	}
	return storage.Object{Size: aws.ToInt64(head.ContentLength), Modified: aws.ToTime(head.LastModified)}, nil
}

func (s *s3Service) delete(ctx context.Context, o object) error {
	if o.inTableBucket() {
		return fmt.Errorf("only AWS deletes in a table bucket: %w", errors.ErrUnsupported)
	}
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &o.bucket, Key: &o.key})
	return explainS3(o, err)
}

func (s *s3Service) list(ctx context.Context, o object, recursive bool, token string) (listing, error) {
	if o.inTableBucket() {
		return listing{}, fmt.Errorf("a table bucket cannot be listed: %w", errors.ErrUnsupported)
	}
	request := &s3.ListObjectsV2Input{Bucket: &o.bucket, Prefix: &o.key, ContinuationToken: optional(token)}
	if !recursive {
		request.Delimiter = new("/")
	}
	answer, err := s.client.ListObjectsV2(ctx, request)
	if err != nil {
		return listing{}, explainS3(o, err)
	}
	var page listing
	if aws.ToBool(answer.IsTruncated) {
		page.next = aws.ToString(answer.NextContinuationToken)
	}
	for _, prefix := range answer.CommonPrefixes {
		page.folders = append(page.folders, aws.ToString(prefix.Prefix))
	}
	for _, found := range answer.Contents {
		page.objects = append(page.objects, storage.Object{
			Path: aws.ToString(found.Key), Size: aws.ToInt64(found.Size), Modified: aws.ToTime(found.LastModified),
		})
	}
	return page, nil
}
