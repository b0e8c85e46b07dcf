// Package console draws the read-only pages of a node's HTTP port.
//
// A page is made on the server, from a survey of the cluster, by a template that
// escapes everything. Its one script only fetches the same page again, and says how old it is.
// Each page shows what the caller could have learnt at the client port, and no more.
//
// What could not be found out is shown as unknown, and never as zero or as healthy.
package console
