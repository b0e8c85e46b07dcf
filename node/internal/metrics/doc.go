// Package metrics writes a node's metrics in Prometheus's text format.
//
// There is no registry. The counters are plain integers that belong to the loop,
// and a scrape prints a copy of them, so a node that nobody scrapes pays nothing
// at its start or in memory. The tests hold the text to Prometheus's own parser.
package metrics
