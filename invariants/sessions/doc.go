// Package sessions checks logins with tokens, and re-authentication, from what one client sees.
//
// It holds under any fault, since it asks only that what a node did was allowed. A request
// starts at a node after it was sent, and a session begins before its login is answered. So a
// request that was sent after the session's latest possible end must not be answered. That a
// session lasts until its end is a matter for sim/conformance, where nothing is late.
package sessions
