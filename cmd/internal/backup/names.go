package backup

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

const (
	manifestFolder = "backups"
	dataFolder     = "data"
	timeLayout     = "20060102T150405Z"
)

var (
	idPattern     = regexp.MustCompile(`^\d{8}-\d{8}T\d{6}Z-[0-9a-f]{8}$`)
	objectPattern = regexp.MustCompile(`^` + dataFolder + `/([^/]+)/(\d{5})/(\d{3})(\.\d+\.tmp)?$`)
)

// ID names a backup and the run that takes it, as in 00000012-20270131T020000Z-3fa9c1d2: a number one above the newest
// backup's, the time, and a random part. Ids sort from old to new, also if the clock is set back.
type ID string

func newID(newest ID, now time.Time) ID {
	var random [4]byte
	_, _ = rand.Read(random[:]) // documented never to fail
	return ID(fmt.Sprintf("%08d-%s-%x", newest.Number()+1, now.UTC().Format(timeLayout), random))
}

func (id ID) valid() bool { return idPattern.MatchString(string(id)) }

// Number is the first part, or 0 of what is no id. Runs that overlap can have the same.
func (id ID) Number() int {
	if !id.valid() {
		return 0
	}
	number, _ := strconv.Atoi(string(id[:8]))
	return number
}

// Time is the second in which the run began.
func (id ID) Time() (began time.Time) {
	if id.valid() {
		began, _ = time.Parse(timeLayout, string(id[9:25]))
	}
	return began
}

func (id ID) manifestName() string { return manifestFolder + "/" + string(id) }

// Object is one of the objects that a run has written. They are numbered from 1. Number 0 holds
// nothing, and is there for as long as the run has not finished.
type Object struct {
	Run    ID    `cbor:"1,keyasint"`
	Number int32 `cbor:"2,keyasint"`
}

// String is the object's name in the store. A folder has at most a thousand.
func (o Object) String() string {
	return fmt.Sprintf("%s/%s/%05d/%03d", dataFolder, o.Run, o.Number/1000, o.Number%1000)
}

// before orders the objects of a backup as they were written.
func (o Object) before(other Object) bool {
	return cmp.Or(cmp.Compare(o.Run, other.Run), cmp.Compare(o.Number, other.Number)) < 0
}

// parseObject also knows what an interrupted write leaves in a folder, which is partial.
func parseObject(name string) (_ Object, partial, ok bool) {
	parts := objectPattern.FindStringSubmatch(name)
	if parts == nil || !ID(parts[1]).valid() {
		return Object{}, false, false
	}
	number, _ := strconv.Atoi(parts[2] + parts[3])
	return Object{ID(parts[1]), int32(number)}, parts[4] != "", true
}

// sizes has a number for each of some objects, in about four bytes each.
type sizes map[Object]*[sizesPerEntry]int32

const sizesPerEntry = 64

func (s sizes) set(o Object, size int32) {
	first := Object{o.Run, o.Number / sizesPerEntry}
	if s[first] == nil {
		s[first] = new([sizesPerEntry]int32)
	}
	s[first][uint32(o.Number)%sizesPerEntry] = size
}

// of gives 0 for an object that is not there.
func (s sizes) of(o Object) int32 {
	if entry := s[Object{o.Run, o.Number / sizesPerEntry}]; entry != nil {
		return entry[uint32(o.Number)%sizesPerEntry]
	}
	return 0
}
