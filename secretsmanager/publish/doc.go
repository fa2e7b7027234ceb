// Package publish makes copies of secrets for their consumers, in any store and so in any cluster.
//
// A manager's records hold more than a consumer should see: a CA's key, and during a rotation the
// keys of other generations. A [Copy] holds the keys that consumers read and no others, under the
// names, the type and the metadata that they expect:
//
//	publisher, err := publish.New("webhook", manager, target)
//	publication, err := publisher.Publish(ctx, result,
//		publish.Copy{Name: "webhook-tls", From: "webhook", Type: corev1.SecretTypeTLS},
//	)
//	deleted, err := publication.Prune(ctx, nil)
//
// Call both after each Generate. With nothing to do, they cost one List of the target.
//
// A publisher changes and deletes only the copies that it made, and keeps what others have added to
// them. No copy goes back to an earlier version of its source, so any number of replicas may publish
// with no leader. No copy gives way to a store that does not know its root's keys, and
// [Publisher.Adoptions] brings those keys back into a store that has lost them.
//
// [All] gives the copies of a whole set, and [NewForConfigMaps] publishes trust bundles.
package publish
