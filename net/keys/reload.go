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

// Reloading loads a configuration, and gives a function that returns it. That
// loads it again when one of the files has changed. Files that do not load, as
// when only one of a pair is new yet, leave the last configuration in use.
func Reloading(log *slog.Logger, load func() (*tls.Config, error), paths ...string) (func() *tls.Config, error) {
	seen, looked := fingerprint(paths), time.Now()
	config, err := load()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	return func() *tls.Config {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(looked) < reloadCheckInterval {
			return config
		}
		looked = time.Now()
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

func fingerprint(paths []string) (all string) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			all += fmt.Sprintln(path, info.Size(), info.ModTime())
		}
	}
	return all
}
