package client

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A Choice is a flag's value that is one of a few words.
type Choice[T any] struct {
	Word  string
	Among map[string]T
}

// Set takes one of the words, in any case and with _ for -.
func (c *Choice[T]) Set(word string) error {
	word = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(word)), "_", "-")
	if _, known := c.Among[word]; !known {
		return fmt.Errorf("want one of %s", strings.Join(c.Words(), ", "))
	}
	c.Word = word
	return nil
}

// Words lists the choices.
func (c *Choice[T]) Words() []string { return slices.Sorted(maps.Keys(c.Among)) }

// String returns the chosen word.
func (c *Choice[T]) String() string { return c.Word }

// Type names the flag's value in the help.
func (*Choice[T]) Type() string { return "WORD" }

// Value returns what the chosen word stands for.
func (c *Choice[T]) Value() T { return c.Among[c.Word] }

// Separator returns the bytes of a --key-separator, where \t stands for a tab.
func Separator(flag string) []byte { return []byte(strings.ReplaceAll(flag, `\t`, "\t")) }

// StatusInterrupted is the shell's status for a command cut short by Ctrl-C.
const StatusInterrupted = 130

// Interruptible returns a context that ends at Ctrl-C or SIGTERM, so that the
// command can finish what it has begun. A second signal kills the process.
func Interruptible(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	// Not at once: some programs, such as timeout, send each signal twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(500*time.Millisecond, stop) })
	return ctx, stop
}
