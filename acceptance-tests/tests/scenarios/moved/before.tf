resource "kubernetes_namespace_v1" "it" {
  metadata {
    name   = "shop"
    labels = { app = "web" }
  }
}

resource "kubernetes_config_map_v1" "it" {
  metadata {
    name      = "web"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  data = { MODE = "fast", optional = "false" }
}

resource "kubernetes_secret_v1" "it" {
  metadata {
    name      = "web"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  data = { password = "correct horse" }
}

resource "kubernetes_service_v1" "it" {
  metadata {
    name      = "web"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  spec {
    type     = "NodePort"
    selector = { app = "web" }
    port { port = 80 }
  }
}

resource "kubernetes_service_account" "it" {
  metadata {
    name      = "web"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
}

resource "kubernetes_deployment_v1" "it" {
  wait_for_rollout = false
  metadata {
    name      = "web"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  spec {
    selector {
      match_labels = { app = "web" }
    }
    template {
      metadata {
        labels = { app = "web" }
      }
      spec {
        security_context { fs_group = 2000 }
        toleration {
          key   = "spot"
          value = "yes"
        }
        topology_spread_constraint {
          topology_key       = "kubernetes.io/hostname"
          when_unsatisfiable = "ScheduleAnyway"
        }
        volume {
          name = "settings"
          config_map { name = "web" }
        }
        volume {
          name = "keys"
          secret { secret_name = "web" }
        }
        volume {
          name = "scratch"
          empty_dir {}
        }
        volume {
          name = "token"
          projected {
            sources {
              service_account_token { path = "token" }
            }
          }
        }
        volume {
          name = "host"
          host_path { path = "/var/log" }
        }
        container {
          name  = "web"
          image = "example.com/web:1"
          args  = ["--port", "8080"]
          env {
            name  = "MODE"
            value = "fast"
          }
          env {
            name = "POD"
            value_from {
              field_ref { field_path = "metadata.name" }
            }
          }
          env {
            name = "PASSWORD"
            value_from {
              secret_key_ref {
                name = kubernetes_secret_v1.it.metadata[0].name
                key  = "password"
              }
            }
          }
          env_from {
            config_map_ref { name = kubernetes_config_map_v1.it.metadata[0].name }
          }
          port { container_port = 8080 }
          resources {
            limits = { cpu = "0.5", memory = "64Mi" }
          }
          readiness_probe {
            http_get {
              path = "/ready"
              port = 8080
            }
          }
          liveness_probe {
            tcp_socket { port = 8080 }
            period_seconds = 20
          }
          security_context { run_as_non_root = true }
          volume_mount {
            name       = "settings"
            mount_path = "/etc/web"
          }
        }
      }
    }
  }
}

resource "kubernetes_stateful_set_v1" "it" {
  wait_for_rollout = false
  metadata {
    name      = "db"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  spec {
    service_name = "db"
    selector {
      match_labels = { app = "db" }
    }
    template {
      metadata {
        labels = { app = "db" }
      }
      spec {
        container {
          name  = "web"
          image = "example.com/web:1"
        }
      }
    }
    volume_claim_template {
      metadata { name = "data" }
      spec {
        access_modes = ["ReadWriteOnce"]
        resources {
          requests = { storage = "1Gi" }
        }
      }
    }
  }
}

resource "kubernetes_daemonset" "it" {
  wait_for_rollout = false
  metadata {
    name      = "agent"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  spec {
    selector {
      match_labels = { app = "agent" }
    }
    template {
      metadata {
        labels = { app = "agent" }
      }
      spec {
        container {
          name  = "web"
          image = "example.com/web:1"
        }
      }
    }
  }
}

resource "kubernetes_job_v1" "it" {
  metadata {
    name      = "once"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  wait_for_completion = false
  spec {
    template {
      metadata {
        labels = { app = "once" }
      }
      spec {
        restart_policy = "Never"
        container {
          name  = "web"
          image = "example.com/web:1"
        }
      }
    }
  }
}

resource "kubernetes_cron_job_v1" "it" {
  metadata {
    name      = "nightly"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  spec {
    schedule = "0 3 1 1 *"
    job_template {
      metadata {}
      spec {
        template {
          metadata {
            labels = { app = "nightly" }
          }
          spec {
            restart_policy = "Never"
            container {
              name  = "web"
              image = "example.com/web:1"
            }
          }
        }
      }
    }
  }
}

resource "kubernetes_ingress_v1" "it" {
  metadata {
    name      = "web"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  spec {
    rule {
      host = "shop.example.test"
      http {
        path {
          path = "/"
          backend {
            service {
              name = "web"
              port { number = 80 }
            }
          }
        }
      }
    }
  }
}

resource "kubernetes_persistent_volume_claim_v1" "it" {
  metadata {
    name      = "data"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  wait_until_bound = false
  spec {
    access_modes = ["ReadWriteOnce"]
    resources {
      requests = { storage = "1Gi" }
    }
  }
}

resource "kubernetes_persistent_volume_v1" "it" {
  metadata {
    name   = "shop"
    labels = { app = "web" }
  }
  spec {
    access_modes = ["ReadWriteMany"]
    capacity     = { storage = "1Gi" }
    persistent_volume_source {
      nfs {
        server = "nfs.example.test"
        path   = "/shop"
      }
    }
  }
}

resource "kubernetes_role" "it" {
  metadata {
    name      = "shop"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  rule {
    api_groups = [""]
    resources  = ["pods"]
    verbs      = ["get"]
  }
}

resource "kubernetes_cluster_role_v1" "it" {
  metadata {
    name   = "shop"
    labels = { app = "web" }
  }
  rule {
    api_groups = [""]
    resources  = ["pods"]
    verbs      = ["get"]
  }
}

resource "kubernetes_role_binding_v1" "it" {
  metadata {
    name      = "shop"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  role_ref {
    api_group = "rbac.authorization.k8s.io"
    kind      = "Role"
    name      = "shop"
  }
  subject {
    kind      = "ServiceAccount"
    name      = "web"
    namespace = "shop"
  }
  subject {
    kind = "Group"
    name = "shop"
  }
}

resource "kubernetes_cluster_role_binding_v1" "it" {
  metadata {
    name   = "shop"
    labels = { app = "web" }
  }
  role_ref {
    api_group = "rbac.authorization.k8s.io"
    kind      = "ClusterRole"
    name      = "shop"
  }
  subject {
    kind      = "ServiceAccount"
    name      = "web"
    namespace = "shop"
  }
  subject {
    kind = "Group"
    name = "shop"
  }
}

resource "kubernetes_network_policy_v1" "it" {
  metadata {
    name      = "web"
    namespace = kubernetes_namespace_v1.it.id
    labels    = { app = "web" }
  }
  spec {
    pod_selector {
      match_labels = { app = "web" }
    }
    policy_types = ["Ingress"]
    ingress {
      ports { port = 8080 }
    }
  }
}

resource "kubernetes_manifest" "it" {
  manifest = {
    apiVersion = "v1"
    kind       = "ConfigMap"
    metadata   = { name = "plain", namespace = kubernetes_namespace_v1.it.id }
    data       = { a = "1" }
  }
}
