package openstack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

func TestOnlySafeRequestsAreRepeated(t *testing.T) {
	for _, tc := range []struct {
		method           string
		status, requests int
	}{
		{"GET", 503, maxAttempts}, {"PUT", 502, maxAttempts}, {"DELETE", 500, maxAttempts},
		{"POST", 503, 1}, {"POST", 429, 9}, {"GET", 400, 1}, {"PUT", 409, 1},
	} {
		t.Run(fmt.Sprint(tc.method, tc.status), func(t *testing.T) {
			withStub(t, func(t *testing.T, s *stub) {
				s.serve(answer(tc.status, ``))
				if s.send(t, tc.method) == nil {
					t.Error("no error")
				}
				s.wantCounts(t, 1, tc.requests)
			})
		})
	}
}

func TestTimeOutIsNotRepeated(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		wantKind(t, s.send(t, http.MethodPut), Unavailable)
		s.wantCounts(t, 1, 1)
	})
}

func TestRetryAfterHoldsOnlyThatOperation(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				w.Header().Set("Retry-After", "100")
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
		wantKind(t, s.send(t, http.MethodPost), Throttled)
		wantKind(t, s.send(t, http.MethodPost), Throttled)
		s.mustGet(t)
		s.wantCounts(t, 1, 2)
		time.Sleep(100 * time.Second)
		s.serve(answer(200, ``))
		if err := s.send(t, http.MethodPost); err != nil {
			t.Error(err)
		}
	})
}

func TestOutageSlowsToATrickleAndEnds(t *testing.T) {
	for _, status := range []int{401, 429, 500, 503} {
		withStub(t, func(t *testing.T, s *stub) {
			s.serve(answer(status, ``))
			outage, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			var callers sync.WaitGroup
			for i := range 20 {
				callers.Go(func() {
					for sleep(outage, time.Second) {
						_ = s.Do(outage, Request{Service: Network, Op: "port_get", Path: fmt.Sprint("ports/", i)}, nil)
					}
				})
			}
			callers.Wait()
			// Each of about 45 probes is a request, and after a 401 also a login and a second request.
			if sent := len(s.requests) + len(s.logins); sent > 180 {
				t.Errorf("HTTP %d: %d requests in ten minutes", status, sent)
			}
			s.serve(answer(200, ``))
			time.Sleep(maxOutagePause)
			s.mustGet(t)
			s.mustGet(t)
		})
	}
}

func TestBlipFailsNoCaller(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.mustGet(t)
		s.serve(answer(503, ``))
		var callers sync.WaitGroup
		for range 30 {
			callers.Go(func() {
				if err := s.send(t, http.MethodGet); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(100 * time.Millisecond)
		s.serve(answer(200, ``))
		callers.Wait()
	})
}

func TestOneBrokenResourceIsNoOutage(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(answer(500, ``))
		for range 10 {
			wantKind(t, s.send(t, http.MethodGet), Unavailable)
		}
		if s.account.Load().breakers[Network].isOpen() {
			t.Error("the whole service is held back")
		}
	})
}

func TestRateLimit(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		cloud := testCloud()
		cloud.RateLimit, cloud.RateBurst = 2, 5
		if err := s.Reconfigure(t.Context(), cloud); err != nil {
			t.Fatal(err)
		}
		for start := time.Now(); time.Since(start) < 10*time.Second; {
			s.mustGet(t)
		}
		s.wantCounts(t, 1, 25)
	})
}

func TestFenceStopsWritesOnly(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		deposed := errors.New("not the leader")
		s.fence = deposed
		if err := s.send(t, http.MethodDelete); !errors.Is(err, deposed) || KindOf(err) != Fenced {
			t.Errorf("got %v", err)
		}
		s.mustGet(t)
		s.wantCounts(t, 1, 1)
	})
}

func TestAStoppedRetryLeavesTheOutcomeUnknown(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(func(w http.ResponseWriter, _ *http.Request) {
			s.fence = errors.New("not the leader")
			w.WriteHeader(http.StatusBadGateway)
		})
		wantKind(t, s.send(t, http.MethodPut), Unavailable)
		s.wantCounts(t, 1, 1)
	})
}

func TestIDsCannotAddressSomethingElse(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		for _, id := range []string{"", ".", "..", "a/b", "../routers/x"} {
			wantKind(t, s.Do(t.Context(), Request{Service: Network, Method: http.MethodDelete, Path: Path("ports", id)},
				nil), Invalid)
		}
		if err := s.Do(t.Context(), Request{Service: Network, Path: Path("ports", "a?b#c")}, nil); err != nil {
			t.Fatal(err)
		}
		if len(s.requests) != 1 || !strings.HasSuffix(s.requests[0], "/ports/a%3Fb%23c") {
			t.Errorf("sent %q", s.requests)
		}
	})
}

func TestRedirectsNeitherLeaveTheHostNorDropAWrite(t *testing.T) {
	for method, target := range map[string]string{"GET": "http://127.0.0.2/ports", "POST": "/moved"} {
		withStub(t, func(t *testing.T, s *stub) {
			s.serve(func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, target, http.StatusFound) })
			wantKind(t, s.send(t, method), Unavailable)
			if last := s.requests[len(s.requests)-1]; strings.HasSuffix(last, target) {
				t.Errorf("followed to %s", last)
			}
		})
	}
}

func TestHugeReplyIsRefusedAtOnce(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(answer(200, strings.Repeat(" ", maxReplyBytes+1)))
		if err := s.send(t, http.MethodGet); err == nil || !strings.Contains(err.Error(), "more than 64 MiB") {
			t.Errorf("got %v", err)
		}
		s.wantCounts(t, 1, 1)
	})
}

func TestErrorHasRequestIDAndNoSecret(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Openstack-Request-Id", "req-7")
			answer(400, `{"badRequest":{"code":400,"message":"Bad\nvalue c2VjcmV0 with token-1"}}`)(w, r)
		})
		err := s.Do(t.Context(),
			Request{Service: Compute, Op: "server_create", Path: "servers", Secrets: []config.Secret{"c2VjcmV0"}}, nil)
		if want := "Nova server_create: HTTP 400: Bad value [redacted] with [redacted] (request req-7)"; err == nil ||
			err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	})
}

func TestKinds(t *testing.T) {
	for _, tc := range []struct {
		service Service
		status  int
		body    string
		want    Kind
	}{
		{Compute, 404, `{"itemNotFound":{"code":404,"message":"Instance x could not be found."}}`, NotFound},
		{
			Compute, 404, `{"message":"The resource could not be found.","code":"404 Not Found","title":"Not Found"}`,
			Unavailable,
		},
		{Compute, 404, `{"error":{"code":404,"message":"no route"}}`, Unavailable},
		{Compute, 404, `<html>404</html>`, Unavailable},
		{Compute, 403, `{"forbidden":{"code":403,"message":"Quota exceeded for cores"}}`, Quota},
		{
			Compute, 403, `{"forbidden":{"code":403,"message":"Project p is over a limit for [Resource class:VCPU ` +
				`is over limit of 4 due to current usage 4 and delta 2]"}}`, Quota,
		},
		{Compute, 403, `{"forbidden":{"code":403,"message":"Policy doesn't allow it"}}`, Forbidden},
		{
			Compute, 409, `{"conflictingRequest":{"code":409,"message":"Cannot while it is in task_state deleting"}}`,
			Busy,
		},
		{Volume, 413, `{"overLimit":{"code":413,"message":"VolumeLimitExceeded","retryAfter":"0"}}`, Quota},
		{Network, 404, `{"NeutronError":{"type":"PortNotFound","message":"Port x could not be found."}}`, NotFound},
		{Network, 404, `{"itemNotFound":{"code":404,"message":"from the wrong service"}}`, Unavailable},
		{Network, 409, `{"NeutronError":{"type":"OverQuota","message":"Quota exceeded for ['router_route']"}}`, Quota},
		{Network, 400, `{"NeutronError":{"type":"RoutesExhausted","message":"exceeds the maximum 30"}}`, Quota},
		{Network, 409, `{"NeutronError":{"type":"SecurityGroupInUse","message":"in use"}}`, Conflict},
		{
			Network, 412, `{"NeutronError":{"type":"RevisionNumberConstraintFailed","message":"Constrained to 1"}}`,
			Stale,
		},
		{LoadBalancer, 404, `{"faultcode":"Client","faultstring":"Load Balancer x not found."}`, NotFound},
		{LoadBalancer, 404, `{"message":"no Route matched with those values"}`, Unavailable},
		{LoadBalancer, 500, `{"faultstring":"Provider 'amphora' reports error: ConflictException: 409"}`, Conflict},
		{LoadBalancer, 500, `{"faultstring":"Provider 'ovn' reports error: No more IP addresses available"}`, Conflict},
		{LoadBalancer, 500, `{"faultstring":"Provider 'amphora' reports error: HttpException: 503"}`, Unavailable},
		{LoadBalancer, 409, `{"faultstring":"Load Balancer x is immutable and cannot be updated."}`, Busy},
		{
			LoadBalancer, 409, `{"faultstring":"Another Listener on this Load Balancer is already using protocol"}`,
			Conflict,
		},
		{LoadBalancer, 403, `{"faultstring":"Quota has been met for resources: Load Balancer"}`, Quota},
		{LoadBalancer, 501, `{"faultstring":"Provider 'ovn' does not support a requested option"}`, Invalid},
		{KeyManager, 404, `{"code":404,"title":"Not Found","description":"Secret not found."}`, NotFound},
		{Image, 404, `{"message":"No image found","code":"404 Not Found","title":"Not Found"}`, NotFound},
		{Image, 404, `{"message":"Not Found"}`, Unavailable},
	} {
		if got := replyError(tc.service, "op", tc.status, nil, []byte(tc.body)).Kind; got != tc.want {
			t.Errorf("%s %d %s: got %v, want %v", tc.service, tc.status, tc.body, got, tc.want)
		}
	}
}

func TestProbesOfBrokenResourcesAreNoOutage(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		probe := func(status int) {
			s.serve(answer(status, ``))
			for i := range 20 {
				request := Request{Service: Compute, Path: fmt.Sprint("servers/", i), Probe: true}
				wantKind(t, s.Do(t.Context(), request, nil), Unavailable)
			}
		}
		probe(500)
		s.wantCounts(t, 1, 20)
		if s.account.Load().breakers[Compute].isOpen() {
			t.Error("500s opened the breaker")
		}
		if probe(503); !s.account.Load().breakers[Compute].isOpen() {
			t.Error("503s left the breaker closed")
		}
	})
}

func TestEveryAttemptCarriesTheWholeRequest(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		statuses := []int{401, 429, 503, 200}
		s.serve(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if string(body) != `{"a":"b"}` || r.Header.Get("If-Match") != "1" ||
				r.Header.Get(microversionHeader) != "volume 3.47" {
				t.Errorf("got %s with %v", body, r.Header)
			}
			w.WriteHeader(statuses[len(s.requests)-1])
		})
		err := s.Do(t.Context(), Request{Service: Volume, Method: http.MethodPut, Path: "volumes/a",
			Body:         Wrap("a", "b"),
			Microversion: Version{3, 47}, Header: http.Header{"If-Match": {"1"}}}, nil)
		if err != nil {
			t.Error(err)
		}
		s.wantCounts(t, 2, 4)
	})
}

func TestTimeFormats(t *testing.T) {
	want := time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC)
	for _, text := range []string{
		"2026-03-04T05:06:07Z", "2026-03-04T05:06:07.000000Z", "2026-03-04T05:06:07", "2026-03-04T05:06:07.000000",
		"2026-03-04 05:06:07", "2026-03-04 05:06:07.000000+00:00", "2026-03-04T07:06:07+02:00",
		"2026-03-04T05:06:07+0000",
	} {
		var got Time
		if err := got.UnmarshalJSON([]byte(`"` + text + `"`)); err != nil || !got.Equal(want) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	if new(Time).UnmarshalJSON([]byte(`"yesterday"`)) == nil {
		t.Error("a word was read as a time")
	}
}
