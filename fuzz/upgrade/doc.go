// Package upgrade tests that this tree takes over from each release, with real processes.
//
// The folders in testdata were written by a release's own binary, and hold one of
// everything that a node stores. They are never edited: a change that cannot read
// them cannot read its users' data either. To add those of a new release, put its
// commit in releases and run
//
//	go test -C fuzz ./upgrade -run WriteDataFolders -write COMMIT
//
// The rolling upgrade builds the latest release from the git history.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package upgrade
