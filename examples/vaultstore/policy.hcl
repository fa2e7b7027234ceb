# The least that a store on the mount "secret" with the prefix "planekeys" needs.
path "secret/config" {
  capabilities = ["read"]
}

path "secret/data/planekeys/*" {
  capabilities = ["create", "read", "update"]
}

path "secret/metadata/planekeys/*" {
  capabilities = ["create", "update", "list"]
}
