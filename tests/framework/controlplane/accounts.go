package controlplane

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

const (
	auditLog    = "audit.log"
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, userGroups: ["system:serviceaccounts"]}
`
	tokenSeconds = 24 * 60 * 60
)

// KubeconfigFor writes a kubeconfig that logs in as an existing ServiceAccount, and returns its path.
func (c *Cluster) KubeconfigFor(ctx context.Context, namespace, account string) (string, error) {
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenSeconds))},
	}
	reply, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, request,
		metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return c.writeKubeconfig(account, namespace, reply.Status.Token)
}

func (c *Cluster) writeKubeconfig(user, namespace, token string) (string, error) {
	file, err := os.CreateTemp(c.dir, user+"-*.kubeconfig")
	if err != nil {
		return "", err
	}
	if err := file.Close(); err != nil {
		return "", err
	}
	const name = "moorline"
	return file.Name(), clientcmd.WriteToFile(api.Config{
		Clusters: map[string]*api.Cluster{
			name: {Server: c.Config.Host, CertificateAuthorityData: c.Config.CAData},
		},
		AuthInfos:      map[string]*api.AuthInfo{user: {Token: token}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: user, Namespace: namespace}},
		CurrentContext: name,
	}, file.Name())
}

// Forbidden lists, oldest first, every request of a ServiceAccount that was answered with 403.
func (c *Cluster) Forbidden() ([]string, error) {
	log, err := os.ReadFile(c.path(auditLog))
	if err != nil {
		return nil, err
	}
	var forbidden []string
	for line := range bytes.Lines(log) {
		// The last line may be half written.
		if !bytes.Contains(line, []byte("403")) || !bytes.HasSuffix(line, []byte("\n")) {
			continue
		}
		var event struct {
			Verb, RequestURI string
			User             struct{ Username string }
			ResponseStatus   struct{ Code int }
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		if event.ResponseStatus.Code == http.StatusForbidden {
			forbidden = append(forbidden,
				fmt.Sprintf("%s may not %s %s", event.User.Username, event.Verb, event.RequestURI))
		}
	}
	return forbidden, nil
}
