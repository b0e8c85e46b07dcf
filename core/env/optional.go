package env

// PreAuthLimiter is a [Protocol] whose callers are strangers until they have logged in.
type PreAuthLimiter interface {
	// LimitBeforeAuth takes the place of Limit until [Vetted.Trust] is called.
	LimitBeforeAuth(kind uint16) int
}

// DecodedSizer is a [Protocol] some of whose frames decode to far more than their length.
type DecodedSizer interface {
	// DecodedSize is how many bytes to set aside before decoding a frame.
	DecodedSize(frame []byte) int
}

// AuthConn is a [Conn] whose transport helps to keep strangers out. The decisions
// do not depend on it: it spares a node the reading of what it would refuse.
type AuthConn interface {
	// Subject is the name on the certificate that the other side has proved to
	// be its own, or empty.
	Subject() string
	// SetAuthenticated ends a connection's time as a stranger.
	SetAuthenticated()
}

// ProtocolSwitcher is an accepted [Conn] whose frames can change their form for a while.
type ProtocolSwitcher interface {
	// SwitchProtocol has the frames that come next read by another protocol, whose limits hold for
	// strangers too. With nil the port's own is back. Frames already on their way may be read by either.
	SwitchProtocol(Protocol)
}
