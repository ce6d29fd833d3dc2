//! Finds a user in the text of `/etc/passwd` and `/etc/group`. It is compiled into init and the host.
#![allow(dead_code, reason = "each end uses a part")]

#[derive(Debug, Clone, PartialEq)]
pub struct Account {
    /// Absent for a uid that no line has.
    pub name: Option<String>,
    pub uid: u32,
    pub gid: u32,
    pub home: Option<String>,
    pub shell: Option<String>,
}

/// The most that is read of either file.
pub const MAX_FILE: u64 = 4 << 20;

/// Resolves `USER[:GROUP]`, each a name or a number. `root` is known even without a file.
pub fn find(user: &str, passwd: &str, group: &str) -> Option<Account> {
    let (user, named_group) = user.split_once(':').map_or((user, None), |(a, b)| (a, Some(b)));
    let number = |word: &str| match word {
        "root" => Some(0),
        _ => word.parse::<u32>().ok().filter(|id| *id != u32::MAX),
    };
    let listed = |fields: Vec<&str>| {
        let (uid, gid) = (fields.get(2)?.parse().ok()?, fields.get(3)?.parse().ok()?);
        let path = |at: usize| {
            fields.get(at).filter(|path| path.starts_with('/')).map(|path| (*path).into())
        };
        Some(Account { name: Some(fields[0].into()), uid, gid, home: path(5), shell: path(6) })
    };
    let unlisted = |uid| match uid {
        0 => Account {
            name: Some("root".into()),
            uid,
            gid: 0,
            home: Some("/root".into()),
            shell: None,
        },
        _ => Account { name: None, uid, gid: uid, home: None, shell: None },
    };
    let mut account =
        line_of(user, passwd).and_then(listed).or_else(|| number(user).map(unlisted))?;
    if let Some(named) = named_group {
        let listed = line_of(named, group).and_then(|fields| fields.get(2)?.parse().ok());
        account.gid = listed.or_else(|| number(named))?;
    }
    Some(account)
}

/// The fields of the line with this name, or else with this id.
pub fn line_of<'a>(word: &str, file: &'a str) -> Option<Vec<&'a str>> {
    let lines = || file.lines().map(|line| line.split(':').collect::<Vec<_>>());
    let with = |at: usize| lines().find(|fields| fields.len() > 2 && fields[at] == word);
    with(0).or_else(|| with(2))
}
