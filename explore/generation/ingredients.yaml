# What the briefs for new stories are drawn from. All of it is model-written.
names:
  woman: [Abena, Adriana, Aiko, Amara, Anika, Beatriz, Bridget, Camille, Carmen, Dalia, Denise, Elena, Esther,
    Farah, Fiona, Gloria, Hannah, Helen, Imani, Ingrid, Jasmine, Joanna, Karen, Keisha, Leila, Linda, Lucia,
    Marta, Megan, Mina, Nadia, Naomi, Olga, Paula, Priya, Rachel, Rosa, Sandra, Simone, Tamara, Vera, Yolanda]
  man: [Aaron, Ahmed, Andre, Anton, Arjun, Bruno, Calvin, Carlos, Darius, Dennis, Diego, Edwin, Emeka, Felix,
    Gordon, Hassan, Hiro, Hugo, Isaac, Ivan, Jamal, Jerome, Kenji, Kevin, Kwame, Leon, Luis, Malik, Marco,
    Martin, Nathan, Omar, Oscar, Patrick, Rafael, Ravi, Samuel, Stefan, Thomas, Victor, Walter, Yusuf]
surnames: [Abara, Alvarez, Andersen, Bauer, Begay, Bianchi, Castillo, Chen, Cohen, Costa, Delgado, Diallo,
  Dubois, Evans, Fischer, Fraser, Gupta, Haddad, Hansen, Ibrahim, Jackson, Kaplan, Kim, Kowalski, Larsen,
  Mendez, Mensah, Morgan, Murphy, Nakamura, Nguyen, Novak, Okafor, Ortiz, Patel, Petrov, Rahman, Reyes,
  Robinson, Santos, Silva, Tanaka, Thompson, Torres, Vargas, Watanabe, Williams, Yilmaz]
occupations: [an accountant, an architect, a baker, a bus driver, a carpenter, a cashier, a chef, a chemist,
  a dentist, an editor, an electrician, an engineer, a farmer, a firefighter, a florist, a hairdresser,
  an interpreter, a journalist, a lawyer, a librarian, a mechanic, a musician, a nurse, a paramedic,
  a pharmacist, a photographer, a pilot, a plumber, a programmer, a receptionist, a sales agent,
  a social worker, a student, a surveyor, a tailor, a teacher, a vet, a waiter]
places: [an airport lounge, an allotment, an animal shelter, an art class, an auction house, a bakery, a bank,
  a barbershop, a beach, a bookshop, a bowling alley, a building site, a campsite, a car dealership,
  a care home, a charity gala, a choir rehearsal, a clinic, a climbing gym, a coffee shop, a community centre,
  a conference, a courthouse, a cruise ship, a dance studio, a dinner party, a factory, a family reunion,
  a farm, a ferry, a film set, a food bank, a funeral home, a garage, a hiking trail, a hospital ward, a hotel,
  a job fair, a laboratory, a launderette, a library, a market, a museum, a music festival, a newsroom,
  an office, a park, a radio station, a restaurant kitchen, a school, a shared flat, a ski lodge, a stadium,
  a swimming pool, a theatre, a town meeting, a train, a university, a warehouse, a wedding]
relations: [old friends, new acquaintances, colleagues, rivals, neighbours, cousins, business partners,
  former classmates, a mentor and a learner, a client and an adviser, strangers who must work together,
  in-laws, former friends, a host and a guest, fellow volunteers, teammates]
# How a mind comes to change. MAIN and OTHER stand for the two people.
turns:
  - MAIN overhears part of a conversation, and draws a wrong conclusion
  - MAIN learns that OTHER has kept something back
  - MAIN finds out that a mistake was MAIN's own
  - OTHER does MAIN an unexpected favour
  - OTHER breaks a promise
  - MAIN takes a joke seriously
  - MAIN sees that OTHER is struggling with something private
  - OTHER gives advice that turns out badly
  - OTHER criticises MAIN in front of others
  - MAIN discovers that OTHER knows far more than it seemed
  - a plan of MAIN's works better than anyone expected
  - MAIN notices that OTHER's words and deeds do not agree
  - OTHER asks for something that MAIN cannot easily give
  - news arrives that changes what is at stake
  - MAIN tells a small lie, and fears that OTHER knows
  - OTHER takes the credit for MAIN's work
  - MAIN mistakes OTHER's silence for disapproval
  - OTHER apologises, and MAIN is unsure whether it is meant
  - MAIN finds that they both want the same thing, which only one can have
  - something goes missing, and MAIN suspects OTHER
  - OTHER changes sides in a disagreement
  - MAIN remembers something that puts OTHER in a new light
  - OTHER turns down an offer of MAIN's
  - MAIN has to rely on OTHER in a small emergency
endings:
  - They end closer than they began.
  - They end on good terms, with a doubt left over.
  - They settle on a compromise.
  - They part coolly.
  - MAIN ends by giving up the first plan.
  - MAIN ends up sure of the first impression after all.
