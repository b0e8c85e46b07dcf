package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// bucket keeps objects in S3, under a prefix that is empty or ends in a slash.
type bucket struct {
	client       minio.Core
	name, prefix string
}

// openBucket takes the variables of AWS's own tools. The URL's options come before those.
func openBucket(u *url.URL) (backend, error) {
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("the URL's options cannot be read: %w", err)
	}
	for name := range options {
		if name != "endpoint" && name != "region" && name != "credentials" {
			return nil, fmt.Errorf("the URL has the option %q: there are endpoint, region and credentials", name)
		}
	}
	if err := s3utils.CheckValidBucketName(u.Host); err != nil {
		return nil, fmt.Errorf("%q is no bucket, as in s3://BUCKET/PREFIX?endpoint=URL: %w", u.Host, err)
	}
	endpoint, err := url.Parse(cmp.Or(options.Get("endpoint"), variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" || endpoint.Host == "" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("the S3 endpoint must be https://HOST[:PORT] or http://HOST[:PORT]")
	}
	settings := &minio.Options{Secure: endpoint.Scheme == "https", Region: cmp.Or(options.Get("region"), variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"))}
	if settings.Creds, err = findCredentials(options.Get("credentials")); err != nil {
		return nil, err
	}
	if err := trustBundle(settings, variable("AWS_CA_BUNDLE")); err != nil {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
	}
	client, err := minio.New(endpoint.Host, settings)
	if err != nil {
		return nil, fmt.Errorf("the S3 endpoint: %w", err)
	}
	return &bucket{minio.Core{Client: client}, u.Host, strings.TrimLeft(strings.TrimRight(u.Path, "/")+"/", "/")}, nil
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// findCredentials asks the machine for its role only when told to: that is a request to an address that the user never named.
func findCredentials(source string) (*credentials.Credentials, error) {
	if source == "role" {
		return credentials.NewIAM(""), nil
	} else if source != "" {
		return nil, fmt.Errorf("the URL has credentials=%s: the only choice is role", source)
	}
	id, secret := variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")
	if id != "" && secret != "" {
		return credentials.NewStaticV4(id, secret, variable("AWS_SESSION_TOKEN")), nil
	} else if id != "" || secret != "" {
		return nil, errors.New("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")
	}
	file := credentials.NewFileAWSCredentials("", "")
	keys, err := file.GetWithContext(nil)
	if err == nil && keys.AccessKeyID == "" {
		err = errors.New("the profile has no keys")
	}
	if err != nil {
		return nil, fmt.Errorf("there are no keys for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or add ?credentials=role to the URL (%w)", err)
	}
	return file, nil
}

// trustBundle makes the authorities in a PEM file the only ones, unless the path is empty.
func trustBundle(settings *minio.Options, path string) error {
	if path == "" || !settings.Secure {
		return nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	transport, err := minio.DefaultTransport(true)
	if err != nil {
		return err
	}
	settings.Transport, transport.TLSClientConfig.RootCAs = transport, x509.NewCertPool()
	if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("%s holds no PEM certificate", path)
	}
	return nil
}

// put sends one request, so that a kill leaves no parts behind. The server checks the MD5, and a bucket with Object Lock demands it.
func (b *bucket) put(ctx context.Context, name string, data []byte) error {
	_, err := b.client.Client.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true})
	return b.explain(err)
}

func (b *bucket) readAt(ctx context.Context, name string, offset int64, into []byte) error {
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+int64(len(into))-1); err != nil {
		return err
	}
	body, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+name, options)
	if err != nil {
		return b.explain(err)
	}
	defer func() { _ = body.Close() }() // it was only read
	if info.Size >= 0 && info.Size < int64(len(into)) {
		return ErrShort
	}
	_, err = io.ReadFull(body, into)
	return b.explain(err)
}

func (b *bucket) list(ctx context.Context, folder string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		for o := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + folder + "/", Recursive: true}) {
			if strings.HasSuffix(o.Key, "/") { // some tools mark folders so
				continue
			}
			if !yield(Object{strings.TrimPrefix(o.Key, b.prefix), o.Size, o.LastModified}, b.explain(o.Err)) {
				return
			}
		}
	}
}

func (b *bucket) delete(ctx context.Context, name string) error {
	return b.explain(b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}))
}

// explain names the endpoint, since a wrong one shows only as unknown keys or buckets.
func (b *bucket) explain(err error) error {
	switch code := minio.ToErrorResponse(err).Code; {
	case err == nil:
		return nil
	case code == "NoSuchKey":
		return ErrNotFound
	case code == "InvalidRange":
		return ErrShort
	case code != "":
		return fmt.Errorf("%s answers %s: %w", b.client.EndpointURL().Host, code, err)
	}
	return err
}
