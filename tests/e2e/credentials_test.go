package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/csicall"
)

// keyring makes application credentials, hands them to programs as the kubelet hands over a
// Secret, and knows every secret and token that the programs have held.
type keyring struct {
	t        *testing.T
	env      *framework.Framework
	keystone string
	ownToken string
	userID   string
	authURL  string
	folder   string

	mu      sync.Mutex
	secrets []string
	tokens  []string
}

func (k *keyring) check(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}

func newKeyring(t *testing.T, s *framework.Framework) *keyring {
	if s.Login.Password == "" {
		t.Skip("needs a login with a password, to make application credentials")
	}
	identity, err := s.API.Identity(t.Context())
	k := &keyring{t: t, env: s, userID: identity.UserID, folder: t.TempDir()}
	k.check(err)
	k.keystone = strings.TrimSuffix(strings.TrimSuffix(s.Login.AuthURL, "/"), "/v3") + "/v3/"
	header, _ := k.call(http.MethodPost, "auth/tokens", `{"auth": {"scope": {"project": {"id": %q}},
		"identity": {"methods": ["password"], "password": {"user": {"id": %q, "password": %q}}}}}`,
		identity.ProjectID, k.userID, string(s.Login.Password))
	k.ownToken = header.Get("X-Subject-Token")

	target, err := url.Parse(k.keystone)
	k.check(err)
	tap := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: target.Scheme, Host: target.Host}) },
		ModifyResponse: func(reply *http.Response) error {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.tokens = append(k.tokens, reply.Header.Values("X-Subject-Token")...)
			return nil
		},
	})
	t.Cleanup(tap.Close)
	k.authURL = tap.URL + target.Path
	k.check(os.Symlink("..data/cloud.conf", k.path()))
	return k
}

func (k *keyring) path() string { return filepath.Join(k.folder, "cloud.conf") }

// secret makes up a secret that must never be seen again.
func (k *keyring) secret() string {
	k.secrets = append(k.secrets, rand.Text())
	return k.secrets[len(k.secrets)-1]
}

func (k *keyring) create() config.Cloud { return k.createUntil(nil) }

// createUntil makes a credential that expires at that time, or never for nil.
func (k *keyring) createUntil(expires *time.Time) config.Cloud {
	secret := k.secret()
	end, err := json.Marshal(expires)
	k.check(err)
	_, body := k.call(http.MethodPost, "users/"+k.userID+"/application_credentials",
		`{"application_credential": {"name": "%s-%d", "secret": %q, "expires_at": %s}}`,
		k.env.ClusterName, len(k.secrets), secret, end)
	var reply struct {
		Created struct{ ID string } `json:"application_credential"`
	}
	k.check(json.Unmarshal(body, &reply))
	created := reply.Created
	k.t.Cleanup(func() { k.revoke(config.Cloud{ApplicationCredentialID: created.ID}) })
	return config.Cloud{
		AuthURL: k.authURL, Region: k.env.Login.Region, EndpointType: k.env.Login.EndpointType,
		ApplicationCredentialID: created.ID, ApplicationCredentialSecret: config.Secret(secret),
	}
}

func (k *keyring) revoke(login config.Cloud) {
	k.call(http.MethodDelete, "users/"+k.userID+"/application_credentials/"+login.ApplicationCredentialID, "")
}

// call talks to Keystone, which the product's client does only to log in.
func (k *keyring) call(method, path, body string, args ...any) (http.Header, []byte) {
	k.t.Helper()
	request, err := http.NewRequestWithContext(context.WithoutCancel(k.t.Context()), method, k.keystone+path,
		strings.NewReader(fmt.Sprintf(body, args...)))
	k.check(err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "X-Auth-Token": {k.ownToken}}
	reply, err := http.DefaultClient.Do(request)
	k.check(err)
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	k.check(err)
	if reply.StatusCode >= http.StatusBadRequest &&
		(method != http.MethodDelete || reply.StatusCode != http.StatusNotFound) {
		k.t.Fatalf("%s %s: %s: %s", method, path, reply.Status, content)
	}
	return reply.Header, content
}

// install swaps the link to the Secret's folder.
func (k *keyring) install(login config.Cloud, moreLines string) {
	version, err := os.MkdirTemp(k.folder, "..version")
	k.check(err)
	text := strings.Replace(k.env.ConfigText(""), framework.GlobalSection(k.env.Login),
		framework.GlobalSection(login)+moreLines, 1)
	k.check(os.WriteFile(filepath.Join(version, "cloud.conf"), []byte(text), 0o600))
	k.check(os.Symlink(version, filepath.Join(k.folder, "..next")))
	k.check(os.Rename(filepath.Join(k.folder, "..next"), filepath.Join(k.folder, "..data")))
}

// expectNoLeak searches the programs' logs and metrics, all Events, and further texts.
func (k *keyring) expectNoLeak(programs []*framework.Program, texts ...string) {
	events, err := k.env.Client.CoreV1().Events("").List(k.t.Context(), metav1.ListOptions{})
	k.check(err)
	places := map[string]string{"the Events": events.String(), "an error": strings.Join(texts, "\n")}
	for _, program := range programs {
		places["the log of "+program.Name] = program.Log()
		places["the metrics of "+program.Name], err = program.Get(k.t.Context(), "/metrics")
		k.check(err)
		if !strings.Contains(program.Log(), "req-") {
			k.t.Errorf("%s logged no request to the cloud, so the search proves nothing", program.Name)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.tokens) < len(programs) {
		k.t.Errorf("only %d tokens were seen", len(k.tokens))
	}
	for place, text := range places {
		// client-go logs binary bodies as a hex dump, with sixteen characters to a line.
		text += dumpedText(text)
		for _, secret := range slices.Concat(k.secrets, k.tokens) {
			if strings.Contains(text, secret) ||
				strings.Contains(text, base64.RawStdEncoding.EncodeToString([]byte(secret[:len(secret)/3*3]))) {
				k.t.Errorf("%s holds the secret or token %.6s...", place, secret)
			}
		}
	}
}

func dumpedText(log string) string {
	var text strings.Builder
	for line := range strings.Lines(log) {
		if _, characters, isDump := strings.Cut(line, "  |"); isDump {
			text.WriteString(strings.TrimSuffix(characters, "|\n"))
		}
	}
	return text.String()
}

func awaitSample(s *framework.Framework, programs []*framework.Program, sample string) {
	for _, program := range programs {
		s.Eventually(program.Name+" reports "+sample, func() error {
			metrics, err := program.Get(context.Background(), "/metrics")
			if err == nil && !strings.Contains(metrics, "\n"+sample+"\n") {
				return errors.New("it does not")
			}
			return err
		})
	}
}

// volumeRound is one operation of the driver: a volume is made and deleted.
func volumeRound(ctx context.Context, driver *framework.Plugin, secrets map[string]string) error {
	request := csicall.Create("rotation-" + rand.Text())
	request.Secrets = secrets
	created, err := driver.Controller.CreateVolume(ctx, request)
	if err == nil {
		_, err = driver.Controller.DeleteVolume(ctx,
			&csi.DeleteVolumeRequest{VolumeId: created.GetVolume().GetVolumeId(), Secrets: secrets})
	}
	return err
}

// keepBusy runs volume rounds, one after the other, until the function that it returns is called.
func keepBusy(t *testing.T, driver *framework.Plugin, secrets map[string]string) (stop func()) {
	done, rounds := make(chan struct{}), 0
	var worker sync.WaitGroup
	worker.Go(func() {
		for ; ; rounds++ {
			if err := volumeRound(context.WithoutCancel(t.Context()), driver, secrets); err != nil {
				t.Errorf("volume round %d failed: %v", rounds+1, err)
			}
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		worker.Wait()
		t.Logf("%d volumes were made and deleted meanwhile", rounds+1)
	})
	t.Cleanup(stop)
	return stop
}

// exposeWeb is one operation of the controller manager: a Service gets its address.
func exposeWeb(t *testing.T, s *framework.Framework, name string) *corev1.Service {
	t.Helper()
	s.Apply(fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: LoadBalancer, ports: "+
		"[{name: p80, port: 80}]}}", name))
	var service *corev1.Service
	s.Eventually(name+" has an address", func() (err error) {
		service, err = s.Client.CoreV1().Services(s.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		if err == nil && len(service.Status.LoadBalancer.Ingress) == 0 {
			err = fmt.Errorf("it has none: %v", s.Warnings(name))
		}
		return err
	})
	return service
}

func TestCredentialRotation(t *testing.T) {
	s := newScenario(t)
	keys := newKeyring(t, s)
	first, second := keys.create(), keys.create()
	keys.install(first, "")
	s.AddNodes(1)
	launch := framework.Launch{ConfigPath: keys.path(), Args: []string{"--v=10"}}
	driver := s.StartCSIController(launch)
	programs := []*framework.Program{s.StartManager(launch), driver.Program}
	s.AwaitNodes()
	callSecrets := map[string]string{"unused": keys.secret()}
	stopWork := keepBusy(t, driver, callSecrets)

	t.Log("a wrong credential, and then a broken file, leave the last good one in use")
	wrong := second
	wrong.ApplicationCredentialSecret = config.Secret(keys.secret())
	keys.install(wrong, "")
	awaitSample(s, programs, "moorline_config_last_reload_successful 0")
	keys.install(second, "password = \""+keys.secret()+"\n"+keys.secret()+"==\n")
	exposeWeb(t, s, "before")
	for _, program := range programs {
		s.Eventually(program.Name+" has logged both refusals", func() error {
			if log := program.Log(); !strings.Contains(log, "the last good one stays in use") ||
				!strings.Contains(log, "a double quote is left open") {
				return errors.New("it has not")
			}
			return nil
		})
	}

	t.Log("a good one takes over, and the first is deleted")
	swapped := time.Now()
	keys.install(second, "")
	awaitSample(s, programs, "moorline_config_last_reload_successful 1")
	t.Logf("both programs used it after %s", time.Since(swapped).Round(100*time.Millisecond))
	keys.revoke(first)
	exposeWeb(t, s, "after")
	stopWork()
	keys.check(volumeRound(t.Context(), driver, callSecrets))
	if warnings := append(s.Warnings("before"), s.Warnings("after")...); len(warnings) > 0 {
		t.Errorf("the Services had Warnings: %v", warnings)
	}

	t.Log("the one in use is deleted too: the errors that follow give nothing away")
	keys.revoke(second)
	refusal := provokeRefusals(t, s, driver, callSecrets)
	keys.expectNoLeak(programs, refusal.Error())
}

func TestCredentialThatEndsWithinATokensLife(t *testing.T) {
	s := newScenario(t)
	keys := newKeyring(t, s)
	expires := time.Now().Add(20 * time.Minute).UTC().Truncate(time.Second)
	login := keys.createUntil(&expires)
	_, token := keys.call(http.MethodPost, "auth/tokens", `{"auth": {"identity": {"methods": ["application_credential"],
		"application_credential": {"id": %q, "secret": %q}}}}`,
		login.ApplicationCredentialID, string(login.ApplicationCredentialSecret))
	// Zed and the fake give this time with no zone, and 2025.1 gives it with one.
	if end := expires.Format("2006-01-02T15:04:05"); !strings.Contains(string(token), end) {
		t.Errorf("Keystone does not end the token at %s, so this test proves little", end)
	}
	keys.install(login, "")
	s.AddNodes(1)
	launch := framework.Launch{ConfigPath: keys.path()}
	driver := s.StartCSIController(launch)
	programs := []*framework.Program{s.StartManager(launch), driver.Program}
	s.AwaitNodes()
	keys.check(volumeRound(t.Context(), driver, nil))
	awaitSample(s, programs, fmt.Sprintf("moorline_credentials_expiry_timestamp_seconds{credential=%q} %g",
		login.ApplicationCredentialID, float64(expires.Unix())))
}

// provokeRefusals returns the driver's error, once the controller manager has raised a Warning too.
func provokeRefusals(t *testing.T, s *framework.Framework, driver *framework.Plugin, secrets map[string]string) error {
	// A real cloud's services remember a token for some minutes after it is revoked.
	s.Proxy.Intercept(func(w http.ResponseWriter, r cloudproxy.Request) bool {
		return r.Service != "identity" && cloudproxy.Answer(http.StatusUnauthorized)(w, r)
	})
	defer s.Proxy.Intercept(nil)
	refusal := volumeRound(t.Context(), driver, secrets)
	if refusal == nil {
		t.Fatal("a volume was made with a deleted credential")
	}
	s.Apply("{apiVersion: v1, kind: Service, metadata: {name: refused}, spec: {type: LoadBalancer, ports: " +
		"[{port: 80}]}}")
	s.Eventually("the Service has a Warning", func() error {
		if len(s.Warnings("refused")) == 0 {
			return errors.New("it has none")
		}
		return nil
	})
	return refusal
}

func TestScrapersTokenStaysOutOfTheLog(t *testing.T) {
	s := newScenario(t)
	// As the administrator, since the right to review tokens comes only with a ServiceMonitor.
	manager := s.StartManager(framework.Launch{Kubeconfig: s.Kubeconfig, Args: []string{"--v=10"}})
	token := rand.Text()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, manager.URL+"/metrics", nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+token)
	//nolint:gosec // The program is on loopback and makes up its certificate at each start.
	reply, err := (&http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
	}).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	reply.Body.Close()
	manager.Stop()
	if log := manager.Log(); !strings.Contains(log, "tokenreviews") || strings.Contains(log+dumpedText(log), token) {
		t.Error("the log holds the token, or shows no review of it")
	}
}
