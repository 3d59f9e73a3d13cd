package expectations

import (
	"testing"
	"testing/synctest"
	"time"
)

const lag = 20 * time.Second

func TestAnExpectationLastsForTheLagAfterItsRequestEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := New[string](lag)
		want(t, "outcome unknown", store.Get("lost").OutcomeUnknown(), false)
		sent := time.Now()
		time.Sleep(time.Minute)
		store.Expect("answered", "id", sent)
		store.Expect("lost", "", sent)

		time.Sleep(lag - time.Second)
		want(t, "kept", store.Get("answered"), Expectation{ID: "id", Sent: sent, Expires: sent.Add(time.Minute + lag)})
		want(t, "outcome unknown", store.Get("answered").OutcomeUnknown(), false)
		want(t, "outcome unknown", store.Get("lost").OutcomeUnknown(), true)

		time.Sleep(time.Second)
		want(t, "expectation", store.Get("answered"), Expectation{})
		want(t, "expectation", store.Get("lost"), Expectation{})
		store.Expect("next", "id", time.Now())
		want(t, "entries left", len(store.entries), 1)
	})
}

func TestForgettingLeavesTheOthers(t *testing.T) {
	store := New[string](time.Hour)
	for key, id := range map[string]string{"a": "1", "b": "2", "lost": ""} {
		store.Expect(key, id, time.Now())
	}
	store.ForgetID("1")
	store.ForgetID("")
	want(t, "expectation", store.Get("a"), Expectation{})
	want(t, "kept", store.Get("b").ID, "2")
	store.Forget("b")
	want(t, "expectation", store.Get("b"), Expectation{})
	want(t, "outcome unknown", store.Get("lost").OutcomeUnknown(), true)
}

func TestThePreviousProcessIsExpectedBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := New[string](lag)
		time.Sleep(lag/2 - time.Second)
		want(t, "outcome unknown", store.Inherited().OutcomeUnknown(), true)
		time.Sleep(time.Second)
		want(t, "expectation", store.Inherited(), Expectation{})
	})
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}
