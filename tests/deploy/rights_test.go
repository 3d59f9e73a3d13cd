package deploy

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/controlplane"
)

// awaitRight waits until the controller manager has or lacks a right, such as "patch pods/status".
func awaitRight(t *testing.T, c *controlplane.Cluster, right, namespace string, want bool) {
	t.Helper()
	asked := &authorizationv1.ResourceAttributes{Namespace: namespace}
	asked.Verb, asked.Resource, _ = strings.Cut(right, " ")
	asked.Resource, asked.Subresource, _ = strings.Cut(asked.Resource, "/")
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	check(t, controlplane.Poll(ctx, func() error {
		review, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx,
			&authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:kube-system:cloud-controller-manager", ResourceAttributes: asked,
			}}, metav1.CreateOptions{})
		if err == nil && review.Status.Allowed != want {
			return fmt.Errorf("%s in %s: allowed is %t, want %t", right, namespace, !want, want)
		}
		return err
	}))
}

func grantSecretsOnlyWhereAsked(t *testing.T, c *controlplane.Cluster) {
	// Without its quotes, YAML would read this name as a boolean.
	check(t, c.Apply(t.Context(), "", `{apiVersion: v1, kind: Namespace, metadata: {name: "no"}}`))
	for _, step := range []struct {
		values           string
		named, elsewhere bool
	}{
		{"", false, false},
		{"tlsSecrets: {enabled: true}", true, true},
		{`tlsSecrets: {enabled: true, namespaces: [default, "no", default]}`, true, false},
		{`tlsSecrets: {enabled: "false", namespaces: [default, "no"]}`, false, false},
	} {
		helm(t, c, "upgrade", "--install", managerRelease, "charts/"+manager,
			"--values="+write(t, t.TempDir(), "values.yaml", ownSecret+step.values))
		for _, right := range []string{"list pods", "watch pods", "patch pods/status"} {
			awaitRight(t, c, right, metav1.NamespaceDefault, true)
		}
		for _, right := range []string{"list secrets", "watch secrets"} {
			awaitRight(t, c, right, metav1.NamespaceDefault, step.named)
			awaitRight(t, c, right, "no", step.named)
			awaitRight(t, c, right, metav1.NamespaceSystem, step.elsewhere)
		}
		for _, right := range []string{"patch secrets", "patch pods"} {
			awaitRight(t, c, right, metav1.NamespaceDefault, false)
		}
		if pod := kubectl(t, c, "get", "daemonsets", contents); strings.Contains(pod, `"--tls-secrets"`) != step.named {
			t.Errorf("with %q the flag does not follow the rights: %s", step.values, pod)
		}
	}
}
