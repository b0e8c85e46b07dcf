package env

// Wary is a [Protocol] whose callers are strangers until they have logged in.
type Wary interface {
	// StrangerLimit takes the place of Limit until [Vetted.Trust] is called.
	StrangerLimit(kind uint16) int
}

// Swelling is a [Protocol] some of whose frames decode to far more than their length.
type Swelling interface {
	// Swelling is how many bytes to set aside before decoding a frame.
	Swelling(frame []byte) int
}

// Vetted is a [Conn] whose transport helps to keep strangers out. The decisions
// do not depend on it: it spares a node the reading of what it would refuse.
type Vetted interface {
	// Subject is the name on the certificate that the other side has proved to
	// be its own, or empty.
	Subject() string
	// Trust ends a connection's time as a stranger.
	Trust()
}

// Switchable is an accepted [Conn] whose frames can change their form for a while.
type Switchable interface {
	// Switch has the frames that come next read by another protocol, whose limits hold for
	// strangers too. With nil the port's own is back. Frames already on their way may be read by either.
	Switch(Protocol)
}
