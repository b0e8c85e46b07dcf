package audit

import "encoding/json"

// Log takes events. Record never blocks, and may be called off the loop too.
type Log interface{ Record(Event) }

// Kind is what has happened.
type Kind string

// The kinds of event.
const (
	Login        Kind = "login"
	LoginRefused Kind = "login_refused"
	// SessionEnded is a connection that the node has closed because its login no longer counts.
	SessionEnded Kind = "session_ended"
	Denied       Kind = "denied"
	Change       Kind = "change"
	// Export is users' keys given out, as to a backup.
	Export Kind = "export"
)

// The outcomes of a change. After Unknown, as from a timeout, some of it may have been made.
const (
	Done    = "done"
	Partial = "partial"
	Refused = "refused"
	Unknown = "unknown"
)

// Event is one line of the log. docs/security.md describes the fields.
type Event struct {
	Kind      Kind   `json:"event"`
	Principal string `json:"principal,omitempty"`
	Host      string `json:"host,omitempty"`
	Listener  string `json:"listener,omitempty"`
	ClientID  string `json:"client_id,omitempty"`

	Mechanism        string `json:"mechanism,omitempty"`
	Subject          string `json:"subject,omitempty"`
	Reauthentication bool   `json:"reauthentication,omitempty"`
	SessionMillis    int64  `json:"session_ms,omitempty"`
	Cause            string `json:"cause,omitempty"`

	Operation    string `json:"operation,omitempty"`
	ResourceType string `json:"resource_type,omitempty"`
	Resource     string `json:"resource,omitempty"`

	API      string          `json:"api,omitempty"`
	Outcome  string          `json:"outcome,omitempty"`
	Request  json.RawMessage `json:"request,omitempty"`
	Response json.RawMessage `json:"response,omitempty"`
	// Truncated says that the request or the response was too large to be given in full.
	Truncated bool `json:"truncated,omitempty"`

	// Essential marks a change that was made, or may have been. Under a flood a log leaves out any other event first.
	Essential bool `json:"-"`
}

// MaxTextBytes is the most that is kept of a text that a client chose. No name or value that a node stores is longer,
// but for lists of throttled replicas.
const MaxTextBytes = 1024

// Cut bounds a client's text.
func Cut(text string) string {
	if len(text) > MaxTextBytes {
		return text[:MaxTextBytes] + "..."
	}
	return text
}
