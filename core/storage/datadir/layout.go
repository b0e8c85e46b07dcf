package datadir

// LogsFolder is the folder, within a data folder, that holds a folder for each partition.
const LogsFolder = "logs"

// Reserve is how much of a disk is kept free of records: a sixteenth, and at most a
// gigabyte. It is for the writes that are needed to make room: metadata, checkpoints,
// snapshots and the log cleaner's output.
func Reserve(diskBytes int64) int64 { return min(diskBytes/16, 1<<30) }
