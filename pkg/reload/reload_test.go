package reload

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/testutil"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/moorline/moorline/pkg/config"
)

// promised is how soon a change must be in use.
const promised = 10 * time.Second

// process is a watcher on a folder that is laid out as the kubelet lays out a Secret.
type process struct {
	t      *testing.T
	folder string
	log    ktesting.Buffer

	mu      sync.Mutex
	tried   []string
	refused string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) *process {
	logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true)))
	ctx := klog.NewContext(t.Context(), logger)
	p := &process{t: t, folder: t.TempDir(), log: logger.GetSink().(ktesting.Underlier).GetBuffer()}
	p.swap("first", "")
	for _, name := range []string{"cloud.conf", "secret"} {
		must(t, os.Symlink(filepath.Join("..data", name), filepath.Join(p.folder, name)))
	}
	source := config.Source{Paths: []string{filepath.Join(p.folder, "cloud.conf")}, Clouds: []string{""}}
	current, err := Load(ctx, source)
	must(t, err)
	go Watch(ctx, source, current, p.apply)
	return p
}

func (p *process) swap(secret, more string) {
	version, err := os.MkdirTemp(p.folder, "..version")
	must(p.t, err)
	conf := "[Global]\nauth-url=http://127.0.0.1:1\napplication-credential-id=a\n" +
		"application-credential-secret-file=" + filepath.Join(p.folder, "secret") + "\n" + more
	must(p.t, os.WriteFile(filepath.Join(version, "cloud.conf"), []byte(conf), 0o600))
	must(p.t, os.WriteFile(filepath.Join(version, "secret"), []byte(secret), 0o600))
	must(p.t, os.Symlink(version, filepath.Join(p.folder, "..next")))
	must(p.t, os.Rename(filepath.Join(p.folder, "..next"), filepath.Join(p.folder, "..data")))
}

func (p *process) apply(_ context.Context, next *config.Config) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tried = append(p.tried, string(next.Cloud.ApplicationCredentialSecret))
	if string(next.Cloud.ApplicationCredentialSecret) == p.refused {
		return errors.New("unauthorized")
	}
	return nil
}

func (p *process) refuse(secret string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refused = secret
}

// after returns the secrets that were tried while the time passed.
func (p *process) after(d time.Duration) []string {
	time.Sleep(d)
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	tried := p.tried
	p.tried = nil
	return tried
}

func (p *process) expect(d time.Duration, want ...string) {
	p.t.Helper()
	if got := p.after(d); !slices.Equal(got, want) {
		p.t.Fatalf("tried %q, want %q", got, want)
	}
}

func gauge(t *testing.T, g *metrics.Gauge) float64 {
	t.Helper()
	value, err := testutil.GetGaugeMetricValue(g)
	must(t, err)
	return value
}

func TestOnlyAChangeIsApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		p.swap("first", "# only a comment\n")
		p.expect(time.Minute)
		if p.log.String() != "" {
			t.Errorf("logged while idle: %s", p.log)
		}
		loaded := gauge(t, credentialsLoaded)
		p.swap("first", "[LoadBalancer]\ncreate-monitor=true\ncreate-moniter=true\n")
		p.expect(promised, "first")
		if gauge(t, credentialsLoaded) != loaded {
			t.Error("the credentials count as new though they are the same")
		}
		if !strings.Contains(p.log.String(), "did you mean create-monitor?") {
			t.Errorf("the new file's warning is not in the log: %s", p.log)
		}
		p.swap("second", "")
		p.expect(promised, "second")
		if gauge(t, credentialsLoaded) <= loaded {
			t.Error("the credentials' age was not reset")
		}
		p.expect(time.Minute)
	})
}

func TestInvalidFileIsReportedOnceAndNeverApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		p.swap("second", "tls-insecure=maybe\n")
		p.expect(time.Minute)
		if n := strings.Count(p.log.String(), "last good one stays"); n != 1 || gauge(t, lastReloadSuccessful) != 0 {
			t.Errorf("%d log lines, gauge %v", n, gauge(t, lastReloadSuccessful))
		}
		p.swap("first", "")
		p.expect(promised, "first")
		if gauge(t, lastReloadSuccessful) != 1 {
			t.Error("the gauge stays down after the file was put back")
		}
	})
}

func TestRefusedCredentialIsRetriedSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		p.refuse("early")
		p.swap("early", "")
		if n := len(p.after(10 * time.Minute)); n < 10 || n > 15 || gauge(t, lastReloadSuccessful) != 0 {
			t.Errorf("%d tries in ten minutes, gauge %v", n, gauge(t, lastReloadSuccessful))
		}
		p.refuse("")
		p.expect(3*time.Minute, "early")
		if gauge(t, lastReloadSuccessful) != 1 {
			t.Error("the gauge stays down after the credential came to work")
		}
	})
}

func TestCorrectionDoesNotWaitForTheRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		p.refuse("wrong")
		p.swap("wrong", "")
		p.after(5 * time.Minute)
		p.swap("right", "")
		p.expect(promised, "right")
	})
}

func TestHalfWrittenFileIsNotApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		secret := filepath.Join(p.folder, "secret")
		must(t, os.WriteFile(secret, []byte("sec"), 0o600))
		p.expect(pollInterval)
		must(t, os.WriteFile(secret, []byte("second"), 0o600))
		p.expect(promised, "second")
	})
}
