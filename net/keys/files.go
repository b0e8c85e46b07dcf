package keys

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is five times a bundle of all public authorities.
const maxFileBytes = 1 << 20

// readFileLines gives a file's lines that are not blank, however an editor saved them.
func readFileLines(path string) ([]string, error) { return fromFile(path, readLines) }

func fromFile[T any](path string, read func(name string, text io.Reader) (T, error)) (none T, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return none, err
	}
	defer func() { _ = file.Close() }()
	return read(path, file)
}

// readLines also drops the spaces around each line.
func readLines(name string, text io.Reader) ([]string, error) {
	found, err := readSpacedLines(name, text)
	for i, line := range found {
		found[i] = strings.TrimSpace(line)
	}
	return found, err
}

func readSpacedLines(name string, text io.Reader) (found []string, err error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(text, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over %d bytes", name, maxFileBytes)
	}
	// Files that were joined, such as a certificate and its key, have a byte order mark each.
	for line := range strings.FieldsFuncSeq(string(data), func(r rune) bool { return r == '\r' || r == '\n' || r == '\ufeff' }) {
		if strings.TrimSpace(line) != "" {
			found = append(found, line)
		}
	}
	return found, nil
}

// Password reads a file that holds one line. Spaces round it are an editor's, and are dropped.
func Password(path string) (string, error) {
	password, err := fromFile(path, ReadPassword)
	return strings.TrimSpace(password), err
}

// Token reads a file that holds a token on one line.
func Token(path string) (string, error) {
	found, err := readFileLines(path)
	if err != nil {
		return "", err
	} else if len(found) != 1 || strings.ContainsAny(found[0], " \t{\"") {
		return "", fmt.Errorf("%s must hold only a token, on one line: of an issuer's JSON, the value of access_token", path)
	}
	return found[0], nil
}

// ReadPassword reads a text that holds one line, with any spaces round it. Its name is for errors.
func ReadPassword(name string, text io.Reader) (string, error) {
	found, err := readSpacedLines(name, text)
	if err != nil {
		return "", err
	} else if len(found) != 1 {
		return "", fmt.Errorf("%s must hold a password on one line, and has %d lines", name, len(found))
	}
	return found[0], nil
}

func readPEM(path string) ([]byte, error) {
	found, err := readFileLines(path)
	text := strings.Join(found, "\n") + "\n"
	switch {
	case err != nil:
		return nil, err
	case !strings.Contains(text, "-----BEGIN "):
		return nil, fmt.Errorf("%s is not a PEM file: a Java or PKCS #12 store must be converted, as with `openssl pkcs12 -nodes`", path)
	}
	return []byte(text), nil
}

// Identity reads a certificate chain and its key. With no key file, the key is in the chain's.
func Identity(chainFile, keyFile string) (tls.Certificate, error) {
	chain, err := readPEM(chainFile)
	key, both := chain, chainFile
	if err == nil && keyFile != "" {
		key, err = readPEM(keyFile)
		both += " and " + keyFile
	}
	switch {
	case err != nil:
		return tls.Certificate{}, err
	case bytes.Contains(key, []byte("ENCRYPTED PRIVATE KEY")) || bytes.Contains(key, []byte("Proc-Type: 4,ENCRYPTED")):
		return tls.Certificate{}, fmt.Errorf("%s: the key has a password; take that off with `openssl pkey`", both)
	case !bytes.Contains(key, []byte("PRIVATE KEY-----")):
		return tls.Certificate{}, fmt.Errorf("%s: there is no private key", both)
	}
	identity, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return identity, fmt.Errorf("%s: %w", both, err)
	}
	return identity, nil
}

// Authorities reads one certificate or more.
func Authorities(path string) (authorities []*x509.Certificate, err error) {
	rest, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			authority, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			authorities = append(authorities, authority)
		}
	}
	if len(authorities) == 0 {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return authorities, nil
}

// Pool is [Authorities] in the form that TLS takes.
func Pool(path string) (*x509.CertPool, error) {
	authorities, err := Authorities(path)
	pool := x509.NewCertPool()
	for _, authority := range authorities {
		pool.AddCert(authority)
	}
	return pool, err
}
