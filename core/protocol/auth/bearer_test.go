package auth_test

import (
	"strings"
	"testing"

	"quipu/core/protocol/auth"
)

func TestABearerMessageIsReadAsItsRFCSays(t *testing.T) {
	for message, want := range map[string]string{
		"n,,|auth=Bearer a.b.c||":                        "a.b.c ",
		"n,a=x=2Cy=3D,|host=h|auth=bearer  t|trace=id||": "t x,y=",
		"n,,|auth=Bearer a|auth=Bearer b||":              "",
		"n,,|auth=Basic secret||":                        "",
		"n,,|auth=Bearer secret|":                        "",
		"n,,|auth=Bearer ||":                             "",
		"p=tls-unique,,|auth=Bearer secret||":            "",
		"n,secret,|auth=Bearer secret||":                 "",
		"|":                                              "",
	} {
		token, actingAs, err := auth.ReadBearer(strings.ReplaceAll(message, "|", "\x01"))
		if want == "" && (err == nil || strings.Contains(err.Error(), "secret")) || want != "" && token+" "+actingAs != want {
			t.Errorf("%s gives %q, %q, %v", message, token, actingAs, err)
		}
	}
}

func FuzzBearerMessage(f *testing.F) {
	f.Add("n,a=user,\x01auth=Bearer a.b.c\x01k=v\x01\x01")
	f.Fuzz(func(t *testing.T, message string) {
		if token, _, err := auth.ReadBearer(message); (err == nil) == (token == "") || !strings.Contains(message, token) || strings.Contains(token, "\x01") {
			t.Errorf("got %q, %v", token, err)
		}
	})
}
