package keys_test

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"quipu/net/keys"
)

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAPasswordReadsTheSameHoweverItWasSaved(t *testing.T) {
	for _, saved := range []string{"pä ss", "pä ss\n", "\ufeffpä ss\r\n", "\n  pä ss\t\n\n", "pä ss\r", "\xff\xfep\x00\xe4\x00 \x00s\x00s\x00\r\x00\n\x00"} {
		if got, err := keys.Password(fileWith(t, saved)); got != "pä ss" || err != nil {
			t.Errorf("%q reads as %q, %v", saved, got, err)
		}
	}
	for _, saved := range []string{"", " \n", "hunter2\nhunter3", strings.Repeat("hunter2", 200_000)} {
		if _, err := keys.Password(fileWith(t, saved)); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%.20q gives the error %.200v", saved, err)
		}
	}
}

func TestChangedFilesAreTakenUpUnlessTheyDoNotLoad(t *testing.T) {
	path := fileWith(t, "first")
	synctest.Test(t, func(t *testing.T) {
		current, err := keys.Reloading(slog.New(slog.DiscardHandler), func() (*tls.Config, error) {
			name, err := keys.Password(path)
			return &tls.Config{ServerName: name}, err
		}, path)
		for _, step := range [][2]string{{"second", "second"}, {"", "second"}, {"the third", "the third"}} {
			if err := errors.Join(err, os.WriteFile(path, []byte(step[0]), 0o600)); err != nil {
				t.Fatal(err)
			}
			if time.Sleep(2 * time.Second); current().ServerName != step[1] {
				t.Errorf("after writing %q, %q is in use", step[0], current().ServerName)
			}
		}
	})
}
