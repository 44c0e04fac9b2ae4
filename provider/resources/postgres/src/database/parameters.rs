//! The settings that `parameters` may hold.

use harmony_kubernetes::types::Key;
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Path};

/// The settings that the operator keeps to itself.
const FIXED: &str = "allow_system_table_mods archive_cleanup_command archive_command archive_mode bonjour bonjour_name \
    cluster_name config_file data_directory data_sync_retry event_source external_pid_file hba_file hot_standby ident_file \
    jit_provider listen_addresses log_destination log_directory log_file_mode log_filename log_rotation_age log_rotation_size \
    log_truncate_on_rotation logging_collector port primary_conninfo primary_slot_name promote_trigger_file \
    recovery_end_command recovery_min_apply_delay recovery_target recovery_target_action recovery_target_inclusive \
    recovery_target_lsn recovery_target_name recovery_target_time recovery_target_timeline recovery_target_xid \
    restart_after_crash restore_command shared_preload_libraries ssl ssl_ca_file ssl_cert_file ssl_crl_file ssl_dh_params_file \
    ssl_ecdh_curve ssl_key_file ssl_passphrase_command ssl_passphrase_command_supports_reload ssl_prefer_server_ciphers \
    stats_temp_directory synchronized_standby_slots synchronous_standby_names syslog_facility syslog_ident \
    syslog_sequence_numbers syslog_split_messages temp_tablespaces unix_socket_directories unix_socket_group \
    unix_socket_permissions";

pub fn settable(parameters: &BTreeMap<Key, String>) -> Result<(), Diagnostic> {
    parameters.iter().try_for_each(|(name, value)| {
        let why = match &***name {
            "shared_preload_libraries" => {
                "Give these in the argument `shared_preload_libraries`, as a list."
            }
            "synchronous_standby_names" => {
                "CloudNativePG sets this one itself. Use the argument `synchronous`."
            }
            name if FIXED
                .split(' ')
                .any(|fixed| fixed.eq_ignore_ascii_case(name)) =>
            {
                "CloudNativePG sets this one itself."
            }
            name if name.contains(['/', '-']) || name.contains(char::is_uppercase) => {
                "Give a setting's name in lower case."
            }
            _ if value.contains(char::is_control) => "A value must be one line.",
            _ => return Ok(()),
        };
        Diagnostic::invalid(Path::from("parameters").key(name), why)
    })
}
