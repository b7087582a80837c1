package emulator

import (
	"slices"
	"strings"
	"testing"
)

func TestOnlyLoopbackEndpointsAreTaken(t *testing.T) {
	for endpoint, want := range map[string]bool{
		"http://127.0.0.1:4566":            true,
		"http://localhost:4566/":           true,
		"https://[::1]:4566":               true,
		"":                                 false,
		"localhost:4566":                   false,
		"https://sqs.example.invalid":      false,
		"http://192.0.2.1:4566":            false,
		"http://localhost.example.invalid": false,
		"http://127.0.0.1@example.invalid": false,
	} {
		t.Setenv("AWS_ENDPOINT_URL", endpoint)
		if _, err := Endpoint(); (err == nil) != want {
			t.Errorf("%q gave %v", endpoint, err)
		}
	}
}

func TestEnvironKeepsNoneOfTheUsersAWSSettings(t *testing.T) {
	user := []string{"PATH=/bin", "AWS_PROFILE=mine", "AWS_ACCESS_KEY_ID=mine", "AWS_SESSION_TOKEN=mine", "AWS_ENDPOINT_URL_SQS=mine"}
	got := Environ(user, "http://127.0.0.1:4566")
	if strings.Contains(strings.Join(got, " "), "mine") || !slices.Contains(got, "PATH=/bin") || !slices.Contains(got, "AWS_ENDPOINT_URL=http://127.0.0.1:4566") {
		t.Errorf("got %q", got)
	}
}
