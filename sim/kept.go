package sim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// MaxPlanBytes bounds a plan's file. A generated one has a few thousand bytes.
const MaxPlanBytes = 16 << 20

// Kept is a plan in a file, with what it is kept for.
type Kept struct {
	// About is for people: the bug that the plan found, or the lesson that it teaches.
	About string `json:"about"`
	// Without names the safeguards that were off, and Breaks the promise that was
	// then broken. With every safeguard on, a kept plan breaks none.
	Without []string `json:"without,omitempty"`
	Breaks  string   `json:"breaks,omitempty"`
	// Reaches names marks that the plan is there to reach.
	Reaches []string `json:"reaches,omitempty"`
	Plan    *Plan    `json:"plan"`
}

// Write writes the plan as indented JSON.
func (k *Kept) Write(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(k)
}

// ReadKept reads and checks a plan's file.
func ReadKept(r io.Reader) (*Kept, error) {
	text, err := io.ReadAll(io.LimitReader(r, MaxPlanBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxPlanBytes {
		return nil, fmt.Errorf("a plan has at most %d bytes", MaxPlanBytes)
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	var k Kept
	var syntax *json.SyntaxError
	switch err := decoder.Decode(&k); {
	case errors.As(err, &syntax):
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:min(int(syntax.Offset), len(text))], []byte("\n")), err)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("it ends before the plan does")
	case err != nil:
		return nil, err
	case len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0:
		return nil, errors.New("there is more after the plan")
	case k.Plan == nil:
		return nil, errors.New(`it has no "plan"`)
	}
	return &k, k.Plan.Check()
}
