package node

import (
	"log/slog"

	"quipu/core"
	"quipu/core/api/access"
	"quipu/core/api/audit"
	"quipu/core/base/settings"
	"quipu/core/protocol/wire"
	"quipu/net/jwks"
	"quipu/node/internal/auditlog"
)

// startTokensAndAudit gives a broker's configuration what verifies tokens, and its audit log if it has one.
// Call stop once the loop and the ports have ended.
func startTokensAndAudit(broker *core.Config, post func(func()), log *slog.Logger) (stop func() error, err error) {
	s := broker.Settings
	var sets []settings.JWKS
	for _, l := range s.Listeners {
		if l.TakesTokens() {
			sets = append(sets, l.Tokens.JWKS)
		}
	}
	verifier, err := jwks.Start(sets, post, log)
	if err != nil {
		return nil, err
	}
	if broker.Tokens = verifier; s.AuditFile == "" {
		return func() error { verifier.Close(); return nil }, nil
	}
	file, err := auditlog.Open(auditlog.Config{Node: int32(broker.Node), Path: s.AuditFile, MaxBytes: s.AuditFileBytes, MaxFiles: s.AuditFiles, Log: log})
	if err != nil {
		verifier.Close()
		return nil, err
	}
	broker.Audit = file
	return func() error { verifier.Close(); return file.Close() }, nil
}

// auditHandshakes gives the function that hears of a listener's failed TLS handshakes. It is nil unless they are logins.
func auditHandshakes(log audit.Log, l *settings.Listener) func(remote string, cause error) {
	if log == nil || l.ClientAuth == "none" {
		return nil
	}
	return func(remote string, cause error) {
		log.Record(audit.Event{Kind: audit.LoginRefused, Host: wire.Host(remote), Listener: l.Name, Mechanism: access.ByCertificate, Cause: audit.Cut(cause.Error())})
	}
}
