package docs_test

import (
	"strings"
	"testing"

	"quipu/sim/learn"
)

func TestTheLessonsPageListsEveryLessonAndWord(t *testing.T) {
	lessons := table{{"Lesson", "Question", "The code that answers it"}}
	for _, name := range learn.Names() {
		script, err := learn.Lesson(name)
		if err != nil {
			t.Fatal(err)
		}
		var places []string
		for _, r := range script.References {
			places = append(places, code(r.Path+":"+r.Name)) // TestWhatThePagesNameExists looks each up.
		}
		lessons = append(lessons, []string{"[" + code(name) + "](../sim/learn/testdata/" + name + ".txt)", script.Question, strings.Join(places, "<br>")})
	}
	checkTable(t, "lessons.md", "lessons", lessons)

	verbs, facts := learn.Vocabulary()
	checkTable(t, "lessons.md", "verbs", terms("Line", "What it does", verbs))
	checkTable(t, "lessons.md", "facts", terms("Fact", "Holds if, in this step", facts))
}

func terms(form, meaning string, all []learn.Term) table {
	rows := table{{form, meaning}}
	for _, term := range all {
		rows = append(rows, []string{code(strings.ReplaceAll(term.Form, "|", `\|`)), term.Meaning})
	}
	return rows
}
