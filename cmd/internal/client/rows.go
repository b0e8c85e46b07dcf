package client

import "github.com/spf13/cobra"

// PrintRows prints a table, or under --json a line for each row.
func PrintRows[R any](cmd *cobra.Command, options *Options, rows []R, headings []any, cells func(R) []any) error {
	if options.JSON {
		for _, row := range rows {
			if err := PrintJSON(cmd.OutOrStdout(), row); err != nil {
				return err
			}
		}
		return nil
	}
	table := NewTable(cmd.OutOrStdout(), headings...)
	for _, row := range rows {
		table.Row(cells(row)...)
	}
	return table.Flush()
}

// Optional is a table's cell for a value that may be unknown.
func Optional[T any](value *T) any {
	if value == nil {
		return ""
	}
	return *value
}
