package openstack

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

// newLayers stacks the rules that every API request passes, outermost first. A failure travels
// up as an *Error, so only a successful reply reaches gophercloud.
func newLayers(a *account, mayWrite func() error, skews map[Service]*skew) http.RoundTripper {
	layers := []func(http.RoundTripper) http.RoundTripper{
		withRetries,
		withCircuitBreakers(a.breakers),
		withToken(a),
		withRateLimit(a.limiter),
		withFence(mayWrite),
		withMetrics,
		withSkew(skews),
		withReplyCheck,
	}
	stack := sendWith(a.http)
	for _, layer := range slices.Backward(layers) {
		stack = layer(stack)
	}
	return stack
}

// call is what the layers know about a request. It travels in the context.
type call struct {
	Request
	session *session
	// wantsReply is set if the reply must be a JSON object.
	wantsReply bool
	// breakerWait is how long the call has waited for a circuit breaker, over all attempts.
	breakerWait time.Duration
}

type callKey struct{}

func withCall(ctx context.Context, c *call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

// layer is an http.RoundTripper that is also given the call.
type layer func(*call, *http.Request) (*http.Response, error)

func (l layer) RoundTrip(request *http.Request) (*http.Response, error) {
	return l(request.Context().Value(callKey{}).(*call), request)
}

// failureOf returns the error if it is about the call's own service, and nil for any other
// outcome, such as a failed login or a fenced write.
func (c *call) failureOf(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok && failure.Service == c.Service {
		return failure
	}
	return nil
}

// withToken logs in again, once, when a service refuses the token.
func withToken(a *account) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		send := func(c *call, request *http.Request) (*http.Response, error) {
			request = request.Clone(request.Context())
			request.Header.Set("X-Auth-Token", string(c.session.token))
			return next.RoundTrip(request)
		}
		return layer(func(c *call, request *http.Request) (*http.Response, error) {
			response, err := send(c, request)
			if KindOf(err) != Unauthorized || c.documentHidden(err) {
				return response, err
			}
			renewed, err := a.session(request.Context(), c.session)
			if err != nil {
				return nil, err
			}
			c.session = renewed
			return send(c, request)
		})
	}
}

// withFence lies below every layer that waits, so that its answer is fresh when a write is sent.
func withFence(mayWrite func() error) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return layer(func(c *call, request *http.Request) (*http.Response, error) {
			if mayWrite != nil && c.Method != http.MethodGet {
				if err := mayWrite(); err != nil {
					return nil, &Error{Kind: Fenced, Op: c.Op, Message: err.Error(), cause: err}
				}
			}
			return next.RoundTrip(request)
		})
	}
}

func withMetrics(next http.RoundTripper) http.RoundTripper {
	return layer(func(c *call, request *http.Request) (*http.Response, error) {
		started := time.Now()
		response, err := next.RoundTrip(request)
		observe(c.Op, started, err)
		return response, err
	})
}

// withReplyCheck turns every outcome but a usable reply into an *Error that holds no secret.
func withReplyCheck(next http.RoundTripper) http.RoundTripper {
	return layer(func(c *call, request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		var failure *Error
		if err != nil {
			failure = networkError(c.Service, c.Op, err)
			if errors.Is(err, context.DeadlineExceeded) && !failure.unsent && request.Context().Err() == nil {
				failure.Message = "no answer within [Metadata] request-timeout: " + failure.Message
			}
		} else if failure = c.checkReply(response); failure == nil {
			return response, nil
		}
		failure.tidy(append([]config.Secret{c.session.token}, c.Secrets...)...)
		return nil, failure
	})
}

func (c *call) checkReply(response *http.Response) *Error {
	// sizeLimit has read the body into memory. So reading it cannot fail, and closing it only stops
	// the attempt's time-out.
	defer response.Body.Close()
	if !slices.Contains(c.successCodes(), response.StatusCode) {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxFaultBytes))
		failure := replyError(c.Service, c.Op, response.StatusCode, response.Header, body)
		if c.Confidential {
			failure.Message = http.StatusText(failure.Status) + " (the reply is not shown, as it may repeat a secret)"
		}
		return failure
	}
	start, _ := io.ReadAll(io.LimitReader(response.Body, 64))
	if c.wantsReply && !bytes.HasPrefix(bytes.TrimSpace(start), []byte("{")) {
		failure := c.unusable("the reply is not a JSON object; %s, and any proxy on the way", c.Service.checkAddress())
		failure.Status = response.StatusCode
		return failure
	}
	response.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), response.Body))
	return nil
}

// sendWith makes one attempt. The client's time-out and redirects apply to each attempt alone.
func sendWith(client *http.Client) http.RoundTripper {
	return layer(func(_ *call, request *http.Request) (_ *http.Response, err error) {
		if request.GetBody != nil {
			// An earlier attempt may have used up the body.
			request = request.Clone(request.Context())
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
		return client.Do(request)
	})
}
