// Package playground is the web page of "quipu learn --web", on which a learner does
// things to a simulated cluster by clicking.
//
// The server keeps no state. A URL holds a script, and the page shows how that ends: each
// request plays it from the start, which takes milliseconds since time is simulated. A button
// adds one line to the script (request.go). So undo is the script without its last line, the
// browser's history works, and a link carries the whole scene. A session with a live cluster
// would need expiry, a limit, and a way to copy a running broker.
//
//	/?script=TEXT            the end of a script, or without one the first scene
//	/?script=TEXT&do=LINE    redirects to the script with that line added
//	/?lesson=NAME&step=N     a lesson, up to one of its stops
//
// The page is HTML from a template (view.go, page/), so a script's text is escaped wherever it
// goes, and it works without JavaScript. The little that there is fetches the next page in place,
// to keep the focus and the scroll position.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package playground
