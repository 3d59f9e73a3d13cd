package ccm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"k8s.io/component-base/featuregate"
)

// prepare parses the arguments and reads the configuration, as the program does first.
func prepare(t *testing.T, args ...string) (*cobra.Command, error) {
	t.Helper()
	command, err := NewCommand(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := command.ParseFlags(args); err != nil {
		t.Fatal(err)
	}
	return command, command.PreRunE(command, nil)
}

func configFile(t *testing.T, sections string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cloud.conf")
	text := "[Global]\nauth-url=http://127.0.0.1:1/v3\napplication-credential-id=id\n" +
		"application-credential-secret=secret\n" +
		"[Metadata]\nservice-url=http://127.0.0.1:1\n" + sections
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestArgumentsOfCloudProviderOpenStackAreAccepted(t *testing.T) {
	_, err := prepare(t, "--v=0", "--cloud-provider=openstack", "--cloud-config="+configFile(t, ""),
		"--cluster-name=prod",
		"--use-service-account-credentials=false", "--controllers=cloud-node,cloud-node-lifecycle,route,service",
		"--bind-address=127.0.0.1", "--user-agent=a,b", "--concurrent-service-syncs=1",
		"--feature-gates=RotateKubeletServerCertificate=true")
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryBadFlagIsNamed(t *testing.T) {
	_, err := prepare(t, "--cloud-provider=aws", "--concurrent-service-syncs=0", "--drift-interval=5ms",
		"--drift-deletion-limit=-1", "--load-balancer-class-only")
	for _, want := range []string{`--cloud-provider is "aws"`, "--cloud-config is missing",
		"--concurrent-service-syncs is 0",
		"--drift-interval is 5ms", "--drift-deletion-limit is -1", "needs --load-balancer-class"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v does not say %q", err, want)
		}
	}
}

func TestBadConfigurationIsReportedBeforeTheAPIServerIsNeeded(t *testing.T) {
	_, err := prepare(t, "--cloud-provider=openstack",
		"--cloud-config="+configFile(t, "[LoadBalancer]\ncreate-monitor=perhaps\n"))
	if err == nil || !strings.Contains(err.Error(), "create-monitor") {
		t.Errorf("got %v, want an error that names the key", err)
	}
}

func TestUserAgentsGoInFront(t *testing.T) {
	own := flags{userAgents: []string{"a,b", "c/1"}}
	if got, want := own.userAgent(), "a,b c/1 openstack-cloud-controller-manager/"; !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want it to start with %q", got, want)
	}
}

func TestKnownGatesSurviveUnknownOnes(t *testing.T) {
	gates := featuregate.NewFeatureGate()
	if err := gates.Add(map[featuregate.Feature]featuregate.FeatureSpec{
		"Ours": {PreRelease: featuregate.Alpha},
	}); err != nil {
		t.Fatal(err)
	}
	value := tolerantGates{Value: gates, known: gates.GetAll()}
	if err := value.Set("Theirs=true, Ours=true,"); err != nil || !gates.Enabled("Ours") {
		t.Errorf("error %v, enabled %v; want the known gate on", err, gates.Enabled("Ours"))
	}
	if err := value.Set("Ours=maybe"); err == nil {
		t.Error("a bad value of a known gate was accepted")
	}
}
