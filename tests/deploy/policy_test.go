package deploy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

func restricted(key, value string, specRanges ...string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{key: value}},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, LoadBalancerSourceRanges: specRanges,
			Ports: []corev1.ServicePort{{Port: 80, Protocol: corev1.ProtocolTCP}},
		},
	}
}

func tryCreate(t *testing.T, c *controlplane.Cluster, service *corev1.Service) error {
	_, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Create(t.Context(), service,
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// awaitPolicy waits for the API server, which loads policies in the background.
func awaitPolicy(t *testing.T, c *controlplane.Cluster, inForce bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check(t, controlplane.Poll(ctx, func() error {
		if err := tryCreate(t, c, restricted(annotation.Internal, "ture")); (err != nil) != inForce {
			return errors.Join(fmt.Errorf("want the policy in force: %t", inForce), err)
		}
		return nil
	}))
}

func refuseNewUnreadableRestrictions(t *testing.T, c *controlplane.Cluster) {
	services := c.Client.CoreV1().Services(metav1.NamespaceDefault)
	awaitPolicy(t, c, false)
	for name, old := range map[string]*corev1.Service{
		"spec":       restricted(annotation.Internal, "maybe", "010.0.0.0/8"),
		"annotation": restricted(annotation.SourceRanges, "::ffff:192.0.2.0/120"),
	} {
		old.Name, old.Finalizers = name, []string{"example.com/cleanup"}
		_, err := services.Create(t.Context(), old, metav1.CreateOptions{})
		check(t, err)
	}
	helm(t, c, "install", managerRelease, "charts/"+manager,
		"--set=secret.create=false,controllerExtraArgs={--load-balancer-class=example.com/ours}")
	awaitPolicy(t, c, true)

	compareWithTheController(t, c)

	for class, refused := range map[string]bool{"example.com/ours": true, "example.com/other": false} {
		service := restricted(annotation.Internal, "maybe")
		service.Spec.LoadBalancerClass = &class
		if err := tryCreate(t, c, service); (err != nil) != refused {
			t.Errorf("class %s: want refused=%t, got %v", class, refused, err)
		}
	}

	patch := func(name, body string) error {
		_, err := services.Patch(t.Context(), name, types.MergePatchType, []byte(body), metav1.PatchOptions{})
		return err
	}
	for want, body := range map[string]string{
		`must be "true" or "false"`: `{"metadata":{"annotations":{"` + annotation.Internal + `":"perhaps"}}}`,
		"range 011.0.0.0/8 is not":  `{"spec":{"loadBalancerSourceRanges":["192.0.2.0/24","011.0.0.0/8"]}}`,
	} {
		for _, name := range []string{"spec", "annotation"} {
			if err := patch(name, body); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s on %s gave %v, want an error with %q", body, name, err, want)
			}
		}
	}
	for _, name := range []string{"spec", "annotation"} {
		check(t, patch(name, `{"metadata":{"annotations":{"team":"shop"}},"spec":{"ports":[{"port":81}]}}`))
		check(t, services.Delete(t.Context(), name, metav1.DeleteOptions{}))
		check(t, patch(name, `{"metadata":{"finalizers":null}}`))
		if _, err := services.Get(t.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("Service %s is not gone: %v", name, err)
		}
	}
}

// compareWithTheController wants the policy to refuse exactly what the controller cannot read.
func compareWithTheController(t *testing.T, c *controlplane.Cluster) {
	many := func(count int) string { return strings.Repeat(",192.0.2.0/24", count)[1:] }
	candidates := []*corev1.Service{
		restricted("team", "shop"), restricted(annotation.SourceRanges, "not read", "192.0.2.0/24"),
	}
	for _, text := range strings.Split("true|True| TRUE\n|t|yes|on|1|false|F|no|Off|0||ture|y|2|\"true\"|true,", "|") {
		candidates = append(candidates, restricted(annotation.Internal, text))
	}
	for _, text := range []string{
		"192.0.2.0/24", " 192.0.2.7/24 , 2001:db8::/32", "0.0.0.0/0", "2001:DB8::1/64", many(1000), many(1001),
		"192.0.2.1", "192.0.2.0/33", "010.0.0.0/8", "192.0.2.0/024", "::ffff:192.0.2.0/120", "office", ",",
	} {
		candidates = append(candidates, restricted(annotation.SourceRanges, text),
			restricted("team", "shop", strings.Split(text, ",")...))
	}
	for _, service := range candidates {
		settings, _, _ := annotation.Parse(service, config.Default())
		unreadable := settings.RestrictionError
		// Kubernetes refuses some of these itself, before it asks the policy.
		if err := tryCreate(t, c, service); (err != nil) != (unreadable != nil) {
			t.Errorf("%.200s: the API server says %v, the controller %v",
				fmt.Sprint(service.Annotations, service.Spec.LoadBalancerSourceRanges), err, unreadable)
		}
	}
}
