package segment

import (
	"errors"
	"fmt"
	"math"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/env"
)

// MaxOffset is past the end of any log.
const MaxOffset ids.Offset = math.MaxInt64

// Damage says that a log's files no longer hold what was stored in them.
type Damage struct {
	// File is the path within the data folder.
	File string `cbor:"1,keyasint"`
	// Offset is the first that may be affected, and Position its byte in File.
	Offset   ids.Offset `cbor:"2,keyasint"`
	Position int64      `cbor:"3,keyasint"`
	Cause    string     `cbor:"4,keyasint"`
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged at offset %d (byte %d): %s", d.File, d.Offset, d.Position, d.Cause)
}

// IsDamage tells bad stored bytes from an I/O error.
func IsDamage(err error) bool {
	_, is := errors.AsType[*Damage](err)
	return is
}

// HeaderHashMismatch is the damage of a segment whose [Summary.HeaderHash] is
// wrong. The hash cannot say which batch has changed, so all of them are blamed.
func HeaderHashMismatch(file string, base ids.Offset) *Damage {
	return &Damage{File: file, Offset: base, Cause: "the base offset or the leader epoch of a batch from here on has changed"}
}

// IsMissingOrDamaged tells a checksummed file that is of no use from one that could not be read.
func IsMissingOrDamaged(err error) bool {
	return errors.Is(err, env.ErrNotExist) || errors.Is(err, codec.ErrDamaged)
}

// WrapError says what was being done to which file, unless err is nil.
func WrapError(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, name, err)
}
