//go:build interop

package interop

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// startS3 runs SeaweedFS on loopback, with static keys and no telemetry, and gives a place in a new bucket.
func startS3(t *testing.T) (scenario.Backups, *minio.Client) {
	const id, secret, bucket = "tester", "the-testers-secret", "backups"
	identities := fmt.Sprintf(`{"identities": [{"name": %q, "credentials": [{"accessKey": %[1]q, "secretKey": %q}], "actions": ["Admin", "Read", "List", "Write"]}]}`, id, secret)
	folder := t.TempDir()
	args := []string{
		"server", "-dir", folder, "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1", "-master.telemetry=false", "-master.peers", "none", "-master.volumeSizeLimitMB", "256", "-volume.max", "100",
		"-s3", "-s3.config", harness.File(t, identities), "-s3.port.iceberg", "0",
		"-s3.localSocket", filepath.Join(folder, "s3"), "-filer.localSocket", filepath.Join(folder, "f"),
	}
	ports := []string{"s3.port", "s3.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc"}
	first := harness.Ports(t, len(ports))
	for i, name := range ports {
		args = append(args, "-"+name, strconv.Itoa(first+i))
	}
	server := harness.Spawn(t, "SeaweedFS", exec.Command(installed(t, "seaweedfs/bin/weed"), args...))
	client, err := minio.New(harness.Address(first), &minio.Options{Creds: credentials.NewStaticV4(id, secret, ""), Region: "us-east-1", MaxRetries: 1})
	if err != nil {
		t.Fatal(err)
	}
	server.Await("the bucket", func() error { return client.MakeBucket(harness.Context(t), bucket, minio.MakeBucketOptions{}) })
	return scenario.Backups{URL: "s3://" + bucket + "/site one/quipu", Variables: []string{
		"AWS_ENDPOINT_URL=http://" + harness.Address(first), "AWS_ACCESS_KEY_ID=" + id, "AWS_SECRET_ACCESS_KEY=" + secret,
	}}, client
}

func TestBackupsInS3SurviveKillsAndShowDamage(t *testing.T) {
	t.Parallel()
	backups, client := startS3(t)
	scenario.BackupsSurviveKills(t, backups)

	wrongKey, wrongBucket := backups, backups
	wrongKey.Variables, wrongBucket.URL = append(backups.Variables[:2:2], "AWS_SECRET_ACCESS_KEY=another"), "s3://absent/quipu"
	wrongKey.Run(t, nil, "backup", "list").Fails(1, "127.0.0.1", "SignatureDoesNotMatch")
	wrongBucket.Run(t, nil, "backup", "list").Fails(1, "NoSuchBucket")

	ctx, largest := harness.Context(t), minio.ObjectInfo{}
	for object := range client.ListObjectsIter(ctx, "backups", minio.ListObjectsOptions{Recursive: true}) {
		if object.Size > largest.Size && strings.Contains(object.Key, "/00000001-") {
			largest = object
		}
	}
	if _, err := client.PutObject(ctx, "backups", largest.Key, strings.NewReader("short"), 5, minio.PutObjectOptions{}); err != nil {
		t.Fatal(err)
	}
	backups.Run(t, nil, "backup", "verify").Fails(1, "cut short")
	if err := client.RemoveObject(ctx, "backups", largest.Key, minio.RemoveObjectOptions{}); err != nil {
		t.Fatal(err)
	}
	backups.Run(t, nil, "backup", "verify").Fails(1, "does not exist")
}

// backUpAndRestore gives a new cluster of another size that has been restored from a backup of this one.
func backUpAndRestore(t *testing.T, cluster *harness.Cluster) *harness.Cluster {
	backups, third := scenario.Backups{URL: "file://" + t.TempDir()}, harness.Start(t, 4-len(cluster.Nodes))
	backups.Save(t, cluster)
	backups.Run(t, nil, "backup", "verify").OK()
	backups.Run(t, third, "restore").OK()
	return third
}
