package env

// PreAuthLimiter is a [Protocol] with lower limits for a client that has not authenticated.
type PreAuthLimiter interface {
	// LimitBeforeAuth takes the place of Limit until [AuthConn.SetAuthenticated] is called.
	LimitBeforeAuth(kind uint16) int
}

// DecodedSizer is a [Protocol] some of whose frames decode to far more than their length.
type DecodedSizer interface {
	// DecodedSize is how many bytes to set aside before decoding a frame.
	DecodedSize(frame []byte) int
}

// AuthConn is a [Conn] whose transport has a part in authentication: it checks certificates, and
// keeps to a [PreAuthLimiter]'s limits. Those only spare a node the reading of what it would refuse.
type AuthConn interface {
	// Subject is the name on the certificate that the other side has proved to
	// be its own, or empty.
	Subject() string
	// SetAuthenticated lifts the limits that hold before authentication.
	SetAuthenticated()
}

// ListenerConn is an accepted [Conn] of a port that can have several listeners. Any other came by the first.
type ListenerConn interface {
	// Listener is the place, among the node's listeners, of the one that accepted it.
	Listener() int
}

// ProtocolSwitcher is an accepted [Conn] whose frames can change their form for a while.
type ProtocolSwitcher interface {
	// SwitchProtocol has the next frames read by another protocol, whose limits hold before authentication
	// too. With nil the port's own is back. Frames already on their way may be read by either.
	SwitchProtocol(Protocol)
}
