package console

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// column is one of a table's columns. Tables are sorted on the server, since a list may have more pages than one.
type column[Row any] struct {
	// id names it in a URL. It is empty, and compare is nil, for a column that does not sort.
	id, title string
	compare   func(a, b Row) int
	// number aligns it to the right. greatestFirst is the order that the first click gives.
	number, greatestFirst bool
}

// textColumn sorts from A to Z at the first click, whatever the case.
func textColumn[Row any](id, title string, value func(Row) string) column[Row] {
	return column[Row]{id: id, title: title, compare: func(a, b Row) int {
		return cmp.Or(strings.Compare(strings.ToLower(value(a)), strings.ToLower(value(b))), strings.Compare(value(a), value(b)))
	}}
}

// amountColumn is a number that sorts from the greatest down at the first click.
func amountColumn[Row any, N cmp.Ordered](id, title string, value func(Row) N) column[Row] {
	return column[Row]{id: id, title: title, number: true, greatestFirst: true, compare: func(a, b Row) int { return cmp.Compare(value(a), value(b)) }}
}

// fromLeast is for a number that names something, such as a partition's.
func (c column[Row]) fromLeast() column[Row] { c.greatestFirst = false; return c }

func (c column[Row]) alignedLeft() column[Row] { c.number = false; return c }

// heading is a column as the template "head" shows it.
type heading struct {
	Title  string
	Number bool
	// Link leads to the column's next order: the first click's, its reverse, and then the page's own.
	Link string
	// Order is a value of aria-sort, or empty.
	Order string
}

// sortRows orders rows as a parameter asks: by a column's id, with a minus before it for descending order.
// Equal rows, and all if there is no such parameter, stay as they are.
func sortRows[Row any](req *pageRequest, parameter string, rows []Row, columns []column[Row]) (head []heading, _ error) {
	asked := req.query.Get(parameter)
	id, descending := strings.CutPrefix(asked, "-")
	var known []string
	for _, c := range columns {
		h := heading{Title: c.title, Number: c.number}
		if c.compare != nil {
			orders := []string{c.id, "-" + c.id, ""}
			if c.greatestFirst {
				orders[0], orders[1] = orders[1], orders[0]
			}
			known, h.Link = append(known, c.id), req.link(parameter, orders[(slices.Index(orders, asked)+1)%len(orders)])
		}
		if c.compare != nil && c.id == id && descending {
			h.Order = "descending"
			slices.SortStableFunc(rows, func(a, b Row) int { return c.compare(b, a) })
		} else if c.compare != nil && c.id == id {
			h.Order = "ascending"
			slices.SortStableFunc(rows, c.compare)
		}
		head = append(head, h)
	}
	if asked != "" && !slices.Contains(known, id) {
		return nil, requestError{fmt.Errorf("%s must be one of %s, not %.40q", parameter, strings.Join(known, ", "), asked), http.StatusBadRequest}
	}
	return head, nil
}

// Sort is the order that the request asks of the page's main table, or empty.
func (req *pageRequest) Sort() string { return req.query.Get("sort") }

// sortsBy reports whether that order is by one of the columns.
func (req *pageRequest) sortsBy(ids ...string) bool {
	return slices.Contains(ids, strings.TrimPrefix(req.Sort(), "-"))
}

// link leads to this page with a parameter changed, or without it if the value is empty. A list starts again at its first page.
func (req *pageRequest) link(parameter, value string) string {
	query := maps.Clone(req.query)
	query.Del("page")
	if query.Set(parameter, value); value == "" {
		query.Del(parameter)
	}
	return "?" + query.Encode()
}
