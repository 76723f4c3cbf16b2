//! The names that a certificate bears.

use rustls::pki_types::CertificateDer;
use yasna::tags::{TAG_IA5STRING, TAG_PRINTABLESTRING, TAG_UTF8STRING};

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

/// Its common names, then its DNS and URI alternative names.
pub(super) fn of(certificate: &CertificateDer) -> Option<Vec<String>> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    let mut names = common_names(certificate.subject()).unwrap_or_default();
    names.extend(certificate.valid_dns_names().chain(certificate.valid_uri_names()).map(str::to_owned));
    Some(names)
}

/// A subject is a sequence of sets of typed values. webpki gives it without the sequence's own header.
fn common_names(subject: &[u8]) -> yasna::ASN1Result<Vec<String>> {
    let sequence = yasna::construct_der(|writer| writer.write_sequence(|writer| writer.next().write_der(subject)));
    let mut names = Vec::new();
    yasna::parse_der(&sequence, |reader| {
        reader.read_sequence_of(|set| {
            set.read_set_of(|attribute| {
                let (kind, value) =
                    attribute.read_sequence(|pair| Ok((pair.next().read_oid()?, pair.next().read_tagged_der()?)))?;
                let is_text = [TAG_UTF8STRING, TAG_PRINTABLESTRING, TAG_IA5STRING].contains(&value.tag());
                if is_text && *kind.components() == COMMON_NAME {
                    names.extend(String::from_utf8(value.value().to_vec()));
                }
                Ok(())
            })
        })
    })?;
    Ok(names)
}
