package servecmd

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/core/settings"
)

const (
	variablePrefix = "QUIPU_"
	// maxFileBytes is a hundred times Kafka's own sample file, with all its comments.
	maxFileBytes = 1 << 20
)

const settingsHelp = `Settings have Kafka's names. --set wins over a variable (num.partitions is
QUIPU_NUM_PARTITIONS), and a variable wins over the --config file. A later --set
of one setting wins over an earlier, with a warning.`

// settingSources is where a node's settings come from, besides the environment.
type settingSources struct {
	file  string
	pairs []string
}

func (s *settingSources) register(command *cobra.Command) {
	command.Flags().StringVar(&s.file, "config", "", "read settings from the properties `FILE`")
	command.Flags().StringArrayVar(&s.pairs, "set", nil, "give a setting, as `key=value`; may be repeated")
	command.PreRun = s.remarkOnOverrides
}

// remarkOnOverrides names each --set that a later one replaces.
func (s *settingSources) remarkOnOverrides(command *cobra.Command, _ []string) {
	given := map[string]string{}
	for _, pair := range s.pairs {
		name, _, _ := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); given[name] != "" && given[name] != pair {
			newLog(command.ErrOrStderr(), false).Warn("--set names a setting twice, and the last counts", "ignored", given[name], "used", pair)
		}
		given[name] = pair
	}
}

// read merges the sources. An error says which of them is at fault.
func (s *settingSources) read(environment []string, log *slog.Logger) (map[string]string, error) {
	values := map[string]string{}
	set := func(source, name, value string) error {
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if err := settings.Nodes.Check(name, value); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		values[name] = value
		return nil
	}

	file, err := readProperties(s.file)
	if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	for _, name := range file.Keys() {
		if err := set(s.file, name, file.GetString(name, "")); err != nil {
			return nil, err
		}
	}

	for _, entry := range environment {
		variable, value, _ := strings.Cut(entry, "=")
		words, ours := strings.CutPrefix(variable, variablePrefix)
		if !ours || client.IsVariable(variable) {
			continue
		}
		err := set(variable, strings.ToLower(strings.ReplaceAll(words, "_", ".")), value)
		if unknown, ok := errors.AsType[*settings.UnknownError](err); ok {
			// Kubernetes sets QUIPU_PORT and the like for a service named quipu.
			nearest := variablePrefix + strings.ToUpper(strings.ReplaceAll(unknown.Nearest, ".", "_"))
			log.Warn("ignoring a variable that names no setting", "variable", variable, "nearest", nearest)
		} else if err != nil {
			return nil, err
		}
	}

	for _, pair := range s.pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, exit.Usage(fmt.Errorf("--set takes key=value, not %q", pair))
		}
		if err := set("--set", name, value); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func readProperties(path string) (*properties.Properties, error) {
	if path == "" {
		return properties.NewProperties(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over %d bytes, too large for a file of settings", path, maxFileBytes)
	}
	text := string(data)
	if !utf8.Valid(data) { // Java takes a properties file to be Latin-1
		text, _ = charmap.ISO8859_1.NewDecoder().String(text) // which has a character for every byte
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(plainText.Replace(text)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

// plainText undoes what editors and web pages add: characters of no width, other
// line ends, and spaces that only look like spaces.
var plainText = strings.NewReplacer("\ufeff", "", "\u200b", "", "\r\n", "\n", "\r", "\n", "\u00a0", " ")
