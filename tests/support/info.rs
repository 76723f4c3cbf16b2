//! The reply to `info`, as fields.

#[derive(Debug)]
pub struct Info {
    pub banner: String,
    pub fields: Vec<(String, String)>,
}

impl Info {
    #[track_caller]
    pub fn from_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut lines = lines.into_iter();
        let banner = lines.next().unwrap().as_ref().into();
        let field = |line: &str| {
            let (key, value) = line.split_once(':').unwrap_or_else(|| panic!("no colon in the info line {line:?}"));
            (key.into(), value.into())
        };
        Self { banner, fields: lines.map(|line| field(line.as_ref())).collect() }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.fields.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn text(&self, key: &str) -> &str {
        self.get(key).unwrap_or_else(|| panic!("info has no {key}: {:?}", self.fields))
    }

    #[track_caller]
    pub fn number(&self, key: &str) -> u64 {
        self.text(key).parse().unwrap()
    }

    /// One number from a line of the form `key:part=1,other=2.5`.
    #[track_caller]
    pub fn part(&self, key: &str, part: &str) -> f64 {
        let line = self.text(key);
        let value = line.split(',').find_map(|pair| pair.strip_prefix(part)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("no {part} in {key}:{line}")).parse().unwrap()
    }
}
