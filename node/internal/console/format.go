package console

import (
	"fmt"
	"html/template"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// functions are those that the templates call.
func functions() template.FuncMap {
	whole := func(n any) int64 { return reflect.ValueOf(n).Int() }
	return template.FuncMap{
		"count":    func(n any) string { return count(whole(n)) },
		"size":     func(n any) string { return size(float64(whole(n))) },
		"plural":   func(n any, noun string) string { return plural(int(whole(n)), noun) },
		"name":     func(name string) text { return newText([]byte(name), nameBytes) },
		"used":     func(free, total int64) float64 { return percent(total-free, total) },
		"duration": duration,
		"ago":      func(ms int64) string { return duration(time.Since(time.UnixMilli(ms))) + " ago" },
		"moment":   moment,
		"clock":    func(t time.Time) string { return t.UTC().Format("15:04:05 UTC") },
		"earlier":  func(t time.Time, by time.Duration) time.Time { return t.Add(-by) },
		"ranges":   ranges,
	}
}

// count writes a number in full, with commas.
func count(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// A total is a sum or a maximum, of which some parts may be unknown.
type total struct {
	N       int64
	Partial bool
}

func (t *total) add(n int64, known bool) { t.N, t.Partial = t.N+n, t.Partial || !known }

func (t total) write(whole string) string {
	switch {
	case !t.Partial:
		return whole
	case t.N == 0:
		return "?"
	}
	return "≥ " + whole
}

// Count, Size and Seconds write it as that kind of number.
func (t total) Count() string   { return t.write(count(t.N)) }
func (t total) Size() string    { return t.write(size(float64(t.N))) }
func (t total) Seconds() string { return t.write(count(t.N) + " s") }

// Roughly writes seconds in a larger unit, if they fill one.
func (t total) Roughly() string {
	if rough := duration(time.Duration(t.N) * time.Second); !strings.HasSuffix(rough, " s") {
		return "(" + rough + ")"
	}
	return ""
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(int64(n)) + " " + noun
}

// scaled writes a value to three figures, in the largest unit that it fills.
func scaled(value, step float64, units ...string) string {
	for ; value >= 999.5 && len(units) > 1; units = units[1:] {
		value /= step
	}
	if value < 1 {
		value = math.Round(value*100) / 100
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64) + units[0]
}

func short(n float64) string { return scaled(n, 1000, "", "k", "M", "G", "T") }

func size(bytes float64) string {
	return scaled(bytes, 1024, " B", " KiB", " MiB", " GiB", " TiB", " PiB")
}

func perSecond(format func(float64) string) func(float64) string {
	return func(value float64) string { return format(value) + "/s" }
}

func percent(part, whole int64) float64 {
	if whole <= 0 {
		return 0
	}
	return math.Round(1000*min(float64(part)/float64(whole), 1)) / 10
}

func duration(d time.Duration) string {
	switch s := int64(max(d, 0).Seconds()); {
	case s < 120:
		return fmt.Sprintf("%d s", s)
	case s < 2*3600:
		return fmt.Sprintf("%d min", s/60)
	case s < 48*3600:
		return fmt.Sprintf("%d h", s/3600)
	default:
		return fmt.Sprintf("%d days", s/86400)
	}
}

func moment(ms int64) string {
	if ms < 0 {
		return "no time"
	}
	return time.UnixMilli(ms).UTC().Format("2006-01-02 15:04:05.000")
}

// ranges writes partitions as "0–3, 7", as far as a line has room.
func ranges(partitions []int32) string {
	const most = 16
	var parts []string
	for i := 0; i < len(partitions); i++ {
		if len(parts) == most {
			return strings.Join(parts, ", ") + ", …"
		}
		first := i
		for i+1 < len(partitions) && partitions[i+1] == partitions[i]+1 {
			i++
		}
		if parts = append(parts, fmt.Sprint(partitions[first])); i > first {
			parts[len(parts)-1] += fmt.Sprint("–", partitions[i])
		}
	}
	return strings.Join(parts, ", ")
}
