package client

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"quipu/cmd/internal/exit"
)

// ErrNoTerminal says that there is nobody to ask.
var ErrNoTerminal = errors.New("there is no terminal at which to ask for a password")

// AskPassword has a person type a password, unseen. It uses the terminal itself,
// since standard input may be carrying records.
func AskPassword(prompt string) (string, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil || !IsTerminal(os.Stderr) {
		_ = terminal.Close() // safe on a nil file
		return "", ErrNoTerminal
	}
	defer func() { _ = terminal.Close() }()
	// In raw mode Ctrl-C is a key and no signal, so it cannot leave the echo off.
	before, err := term.MakeRaw(int(terminal.Fd()))
	if err != nil {
		return "", fmt.Errorf("asking for a password: %w", err)
	}
	defer func() { _ = term.Restore(int(terminal.Fd()), before) }()
	password, err := term.NewTerminal(terminal, "").ReadPassword(prompt)
	switch {
	case errors.Is(err, io.EOF):
		return "", exit.Silent(StatusInterrupted)
	case err != nil && !errors.Is(err, term.ErrPasteIndicator):
		return "", fmt.Errorf("asking for a password: %w", err)
	case password == "":
		return "", errors.New("a password cannot be empty")
	}
	return password, nil
}
