//! Which properties mean something, and what to say of the others.

use super::properties::Properties;

pub const USED: [&str; 39] = [
    "workload",
    "recordcount",
    "operationcount",
    "fieldcount",
    "fieldlength",
    "minfieldlength",
    "fieldlengthdistribution",
    "fieldlengthhistogram",
    "readallfields",
    "writeallfields",
    "dataintegrity",
    "readproportion",
    "updateproportion",
    "insertproportion",
    "scanproportion",
    "readmodifywriteproportion",
    "requestdistribution",
    "insertorder",
    "zeropadding",
    "insertstart",
    "insertcount",
    "minscanlength",
    "maxscanlength",
    "scanlengthdistribution",
    "hotspotdatafraction",
    "hotspotopnfraction",
    "exponential.percentile",
    "exponential.frac",
    "threadcount",
    "target",
    "maxexecutiontime",
    "hdrhistogram.percentiles",
    "status.interval",
    "nvstore.dir",
    "nvstore.engine",
    "nvstore.partitions",
    "nvstore.seed",
    "nvstore.memory",
    "nvstore.maxsize",
];

/// Those of YCSB's template and of other databases' bindings that change nothing here.
const HARMLESS: [&str; 24] = [
    "table",
    "db",
    "fieldnameprefix",
    "measurementtype",
    "maxscanrate",
    "scanoptimelimit",
    "discardscannedrecord",
    "core_workload_insertion_retry_limit",
    "core_workload_insertion_retry_interval",
    "reportlatencyforeacherror",
    "latencytrackederrors",
    "host",
    "hosts",
    "port",
    "url",
    "user",
    "username",
    "password",
    "columnfamily",
    "clientbuffering",
    "writebuffersize",
    "durability",
    "batchsize",
    "debug",
];

/// Those that ask YCSB for a file, which someone would wait for in vain.
const OUTPUTS: [&str; 4] =
    ["exportfile", "exporter", "hdrhistogram.fileoutput", "measurement.raw.output_file"];

pub fn warnings(properties: &Properties) -> impl Iterator<Item = String> {
    properties.keys().filter_map(|(key, origin)| Some(format!("{origin}: {}", warning(key)?)))
}

fn warning(key: &str) -> Option<String> {
    if USED.contains(&key) || HARMLESS.contains(&key) {
        return None;
    }
    if OUTPUTS.contains(&key) {
        return Some(format!("{key} has no effect; the results go to standard output"));
    }
    let shown: String = key.chars().take(60).collect();
    let ignoring = format!("ignoring the unknown property {shown:?}");
    match nearest(&shown.to_lowercase()) {
        Some(near) => Some(format!("{ignoring}; did you mean {near}?")),
        // A binding puts its name and a dot before its keys.
        None if is_foreign(key) => None,
        None => Some(ignoring),
    }
}

fn is_foreign(key: &str) -> bool {
    key.split_once('.').is_some_and(|(prefix, _)| {
        let is_ours = |used: &&str| used.starts_with(prefix) || prefix.starts_with(used);
        let is_shared = ["hdrhistogram", "status"].contains(&prefix);
        prefix.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            && (is_shared || !USED.iter().any(is_ours))
    })
}

fn nearest(key: &str) -> Option<&'static str> {
    let is_near = |name: &&str| {
        strsim::damerau_levenshtein(key, name) <= name.len() / 5
            || name.strip_prefix("nvstore.") == Some(key)
            || !key.contains('.') && strsim::jaro_winkler(key, name) > 0.87
    };
    USED.into_iter().filter(is_near).min_by_key(|name| strsim::damerau_levenshtein(key, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_get_the_near_name_and_other_databases_keys_get_nothing() {
        for (key, near) in [
            ("readporportion", "readproportion"),
            ("RecordCount", "recordcount"),
            ("record.count", "recordcount"),
            ("threads", "threadcount"),
            ("engine", "nvstore.engine"),
            ("hdrhistogram.percentile", "hdrhistogram.percentiles"),
        ] {
            assert!(warning(key).unwrap().ends_with(&format!("did you mean {near}?")), "{key}");
        }
        for key in ["mongodb.url", "rocksdb.dir", "redis.port", "hosts", "histogram.buckets"] {
            assert_eq!(warning(key), None, "{key}");
        }
        for key in ["colour", "nvstore.colour", "readproportion;0.5", "exportfile"] {
            assert!(warning(key).is_some(), "{key}");
        }
    }
}
