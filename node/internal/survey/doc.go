// Package survey gathers what /metrics and the console show. It puts questions to
// this node and to the others, and joins their answers, all off the loop.
//
// It checks no ACL: its callers filter what they show.
package survey
