// Package backup is the stored form of a cluster's backups. It knows nothing of clusters: backupcmd fills it, and empties it into one.
//
//	backups/ID             a manifest: topics, offsets, users and so on, and the pages of the index
//	data/ID/00000/001 ...  the objects that the run of that id has added: record batches, or pages
//
// A run writes only under its own id, and its manifest last. So a backup exists once it is whole, a killed run
// leaves only objects that nothing names, and runs need no lock: two at once give two backups.
//
// An object holds batches of many partitions, so that a cluster with thousands makes few requests. The index has
// a [Section] for each stretch of one partition in one object, in the order in which they were written. A run takes over the
// sections of the newest backup that are still of use, and adds its own. So each manifest describes a whole
// cluster, and needs no other manifest. The index is read and written a page at a time, and takes the same memory at any size.
//
// The manifest has its own SHA-256 and that of each page, and a page has the CRC-32C of each section.
//
// Backups fall under the promise about stored data: a field's number never gets a new meaning, and [Format] rises
// before anything is stored that an older release would misread. fuzz/backups restores a kept backup of each format.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package backup
