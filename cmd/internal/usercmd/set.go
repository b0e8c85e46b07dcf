package usercmd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/core/protocol/auth"
	"quipu/net/keys"
)

const passwordHelp = `The password is typed twice at a terminal, or else read as one line from standard
input. It then works with PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.`

// setter is create and passwd, which differ in whether the user must exist.
type setter struct {
	*client.Options
	creates, generate bool
	iterations        int32
}

func newCreate(options *client.Options) *cobra.Command {
	return (&setter{Options: options, creates: true}).register(&cobra.Command{
		Use:     "create NAME",
		Aliases: []string{"add"},
		Short:   "Create a user",
		Long:    "Create a user, who may do nothing until `quipu acl allow` says so.\n\n" + passwordHelp,
		Example: "  quipu user create alice --user admin\n  quipu user create billing --generate --user admin > billing.password",
	})
}

func newPasswd(options *client.Options) *cobra.Command {
	return (&setter{Options: options}).register(&cobra.Command{
		Use:     "passwd NAME",
		Short:   "Change a user's password",
		Long:    "Change a user's password. Connections that have logged in stay open.\n\n" + passwordHelp,
		Example: "  quipu user passwd alice --user admin < new.password",
	})
}

func (s *setter) register(cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.RunE = client.One("user"), func(cmd *cobra.Command, args []string) error { return s.run(cmd, args[0]) }
	cmd.Flags().BoolVar(&s.generate, "generate", false, "make up a strong password, and print it")
	cmd.Flags().Int32Var(&s.iterations, "iterations", auth.MinIterations, fmt.Sprintf("hash the password `N` times, up to %d", auth.MaxIterations))
	return cmd
}

func (s *setter) run(cmd *cobra.Command, name string) error {
	if err := auth.CheckUserName(name); err != nil {
		return exit.Usage(err)
	}
	if s.iterations < auth.MinIterations || s.iterations > auth.MaxIterations {
		return exit.Usage(fmt.Errorf("--iterations must be from %d to %d, not %d", auth.MinIterations, auth.MaxIterations, s.iterations))
	}
	connection, err := s.Connect(cmd.Context())
	if err != nil {
		return err
	}
	defer connection.Close()
	admin := s.Administer(connection)
	// Nobody should type a password twice to hear that the name is wrong, or be timed while typing.
	if err := s.WithinTimeout(cmd.Context(), func(ctx context.Context) error { return s.checkExistence(ctx, admin, name) }); err != nil {
		return err
	}
	password, err := s.newPassword(cmd, name)
	if err != nil {
		return err
	}

	made, salt := user{Name: name}, make([]byte, auth.SaltBytes)
	_, _ = rand.Read(salt) // documented never to fail
	var credentials []kadm.UpsertSCRAM
	for _, m := range auth.Mechanisms {
		made.Mechanisms = append(made.Mechanisms, m.String())
		credentials = append(credentials, kadm.UpsertSCRAM{
			User: name, Mechanism: kadm.ScramMechanism(m), Iterations: s.iterations, Salt: salt, SaltedPassword: m.SaltPassword(password, salt, s.iterations),
		})
	}
	if err := s.WithinTimeout(cmd.Context(), func(ctx context.Context) error { return alter(ctx, admin, name, nil, credentials) }); err != nil {
		return fmt.Errorf("setting the password of %q: %w", name, err)
	}
	if s.generate {
		made.Password = password
	}
	if s.creates {
		return report(cmd, s.Options, made, "Created user")
	}
	return report(cmd, s.Options, made, "Changed the password of")
}

func (s *setter) checkExistence(ctx context.Context, admin *kadm.Client, name string) error {
	switch found, err := describe(ctx, admin, name); {
	case err != nil:
		return err
	case s.creates && len(found) > 0:
		return fmt.Errorf("user %q exists already: `quipu user passwd` changes its password", name)
	case !s.creates && len(found) == 0:
		return noUser(name)
	}
	return nil
}

func (s *setter) newPassword(cmd *cobra.Command, name string) (string, error) {
	if s.generate {
		return rand.Text(), nil
	}
	if !client.IsTerminal(cmd.InOrStdin()) {
		password, err := keys.ReadPassword("standard input", cmd.InOrStdin())
		if password != strings.TrimSpace(password) {
			// To keep them would lock out whoever gives the same file to --password-file.
			return "", errors.New("the password has spaces at its start or end, which --password-file would drop: take them off, or type it at a terminal")
		}
		return password, err
	}
	password, err := client.AskPassword(fmt.Sprintf("New password of %s: ", client.Safe(name)))
	if err != nil {
		return "", err
	}
	again, err := client.AskPassword("Again: ")
	if err == nil && again != password {
		err = errors.New("the two passwords differ, and nothing was changed")
	}
	return password, err
}
