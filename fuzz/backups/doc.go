// Package backups tests `quipu backup` and `quipu restore` on real processes, with a folder as the store. fuzz/interop does so with an S3 server.
//
// testdata has a backup of each format, as it was written, which every later release must restore. They are never written anew.
// To add one when the format rises: go test ./backups -run Kept -keep NAME
//
// Like every package outside quipu/node, it is there to be read, not imported.
package backups
