package keys

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// reloadCheckInterval keeps a burst of connections from becoming a burst of file operations.
const reloadCheckInterval = time.Second

// Reloading loads a TLS configuration, and gives a function that returns it. That function reloads it
// when one of the files has changed. If the files do not load, as when only one of a certificate and
// its key has been replaced yet, the last configuration stays in use.
func Reloading(log *slog.Logger, load func() (*tls.Config, error), paths ...string) (func() *tls.Config, error) {
	seen, lastChecked := fingerprint(paths), time.Now()
	config, err := load()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	return func() *tls.Config {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(lastChecked) < reloadCheckInterval {
			return config
		}
		lastChecked = time.Now()
		if now := fingerprint(paths); now != seen {
			seen = now
			if renewed, err := load(); err != nil {
				log.Warn("keeping the keys in use, since the changed files do not load", "error", err)
			} else {
				log.Info("loaded changed keys", "file", paths[0])
				config = renewed
			}
		}
		return config
	}, nil
}

// fingerprint changes whenever the size or the modification time of one of the files does.
func fingerprint(paths []string) (all string) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			all += fmt.Sprintln(path, info.Size(), info.ModTime())
		}
	}
	return all
}
