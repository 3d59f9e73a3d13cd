// Package controlplane runs a real etcd and kube-apiserver on loopback, and programs beside them.
// There is no kubelet and no scheduler, so no Pod ever runs.
package controlplane

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/moorline/moorline/tests/framework/toolbox"
)

const startTimeout = 5 * time.Minute

// Cluster is a running control plane. Its clients are the administrator's.
type Cluster struct {
	Config     *rest.Config
	Kubeconfig string
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface

	dir       string
	processes []*Process
}

// Start starts a control plane that keeps its files in dir. That takes several seconds, so
// tests share one and call Reset in between.
func Start(ctx context.Context, dir string) (*Cluster, error) {
	c := &Cluster{dir: dir}
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

// Stop ends the control plane. Its state is of no further use, so nothing is shut down in order.
func (c *Cluster) Stop() {
	for _, p := range slices.Backward(c.processes) {
		p.Kill()
	}
}

func (c *Cluster) start(ctx context.Context) error {
	ports, err := FreePorts(3)
	if err != nil {
		return err
	}
	etcdURL, peerURL := fmt.Sprintf("http://127.0.0.1:%d", ports[0]), fmt.Sprintf("http://127.0.0.1:%d", ports[1])
	if err := c.writeCredentials(ports[2]); err != nil {
		return err
	}
	_, err = c.runTool(ctx, toolbox.Etcd, "--data-dir="+c.path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return err
	}
	server, err := c.runTool(ctx, toolbox.KubeAPIServer, c.apiServerArgs(etcdURL, ports[2])...)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return server.Await(ctx, func() error {
		if err := c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		_, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
		return err
	})
}

func (c *Cluster) apiServerArgs(etcdURL string, port int) []string {
	return []string{
		"--etcd-servers=" + etcdURL,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", port),
		"--endpoint-reconciler-type=none",
		"--tls-cert-file=" + c.path("server.crt"), "--tls-private-key-file=" + c.path("server.key"),
		"--client-ca-file=" + c.path("server.crt"), "--requestheader-client-ca-file=" + c.path("server.crt"),
		"--requestheader-allowed-names=front-proxy-client",
		"--token-auth-file=" + c.path("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://127.0.0.1",
		"--service-account-key-file=" + c.path("accounts.key"),
		"--service-account-signing-key-file=" + c.path("accounts.key"),
		"--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
		"--allow-privileged", "--enable-priority-and-fairness=false",
		// No controller runs that would remove this taint, these finalizers, or make default accounts.
		"--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection,ServiceAccount",
		"--audit-policy-file=" + c.path("audit.yaml"), "--audit-log-path=" + c.path(auditLog), "--audit-log-maxsize=0",
	}
}

func (c *Cluster) writeCredentials(port int) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	accountsKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		"server.crt":   certificate,
		"server.key":   key,
		"accounts.key": accountsKey,
		"tokens.csv":   []byte(token + ",admin,admin,system:masters\n"),
		"audit.yaml":   []byte(auditPolicy),
	} {
		if err := os.WriteFile(c.path(name), content, 0o600); err != nil {
			return err
		}
	}

	c.Config = &rest.Config{
		Host:            fmt.Sprintf("https://127.0.0.1:%d", port),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(c.Config); err != nil {
		return err
	}
	c.Kubeconfig, err = c.writeKubeconfig("admin", metav1.NamespaceDefault, token)
	return err
}

// StartControllers runs the named controllers of kube-controller-manager, such as
// persistentvolume-binder-controller, until the process or the cluster is stopped.
func (c *Cluster) StartControllers(ctx context.Context, names ...string) (*Process, error) {
	return c.runTool(ctx, toolbox.KubeControllerManager, "--kubeconfig="+c.Kubeconfig, "--leader-elect=false",
		"--secure-port=0", "--flex-volume-plugin-dir="+c.path("flexvolume"), "--pvclaimbinder-sync-period=1s",
		"--controllers="+strings.Join(names, ","))
}

func (c *Cluster) runTool(ctx context.Context, name string, args ...string) (*Process, error) {
	path, err := toolbox.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	p, err := Run(Command{Path: path, Args: args, LogDir: c.dir})
	if err != nil {
		return nil, err
	}
	c.processes = append(c.processes, p)
	return p, nil
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }
